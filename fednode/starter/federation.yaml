# Try it:            fednode simulate federation.yaml
# Over MQTT:         fednode run federation.yaml
# See the split:     fednode partition federation.yaml
# Use the model:     fednode predict runs/starter data.csv
name: starter
mode: horizontal      # or decentralized: no coordinator, and each node averages with its neighbours
nodes: 4
rounds: 20

data:
  source: data.csv    # your table, .npz or image folder; or a folder with a file for each node
  label: state        # the column to predict
  partition: iid      # or {kind: dirichlet, alpha: 0.5}, or {kind: column, name: site}

model: model.py:build # or linear or mlp, which fit themselves to the data

train:
  epochs: 2
  batch_size: 32
  lr: 0.05

round:
  fraction: 1.0       # the share of the nodes that take part in a round

faults:
  dropout: 0.0        # the chance that a chosen node vanishes mid-round
