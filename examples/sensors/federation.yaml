# Each motor keeps its own CSV. In this folder, after `python make_readings.py`:
#   fednode coordinator federation.yaml --broker URL
#   fednode join --broker URL --node pump --data readings/pump.csv      (and so for press and saw)
# Or on one machine:
#   fednode simulate federation.yaml --set data.source=readings
name: motors
nodes: [press, pump, saw]
rounds: 15
data:
  source: nodes
  label: state
  window: {length: 16, stride: 4}
  holdout: {fraction: 0.2, by: last}
model: {kind: mlp, hidden: [64]}
train: {momentum: 0.9}
