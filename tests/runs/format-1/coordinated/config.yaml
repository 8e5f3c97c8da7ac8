name: demo
mode: horizontal
seed: 0
nodes: 3
rounds: 2
data:
  label: null
  classes: []
  ignore: []
  categorical: []
  numeric: []
  missing: refuse
  decimal: null
  encoding: utf-8
  sheet: null
  window: null
  image_size: null
  source: synthetic
  path: null
  test: null
  holdout: {fraction: 0.2, by: random}
  samples_per_node: 40
  partition: {kind: iid}
  normalize: null
  augment: false
task: auto
model:
  kind: linear
  weights: null
  fresh: []
  frozen: []
  local: []
learner: null
train:
  epochs: null
  steps: null
  batch_size: 32
  lr: 0.05
  schedule: {kind: constant, warmup: 0}
  momentum: 0.0
  weight_decay: 0.0
  optimizer: sgd
  loss: auto
  metrics: null
  threads: 1
round: {fraction: 1.0, over_select: 1.0, min_nodes: 1, retries: 10, wait_for: null, deadline: 3600.0, grace: 5.0, rejoin: 30.0,
  patience: 3600.0, keepalive: 15, max_examples: 100000000}
evaluate: {every: 1, unmixed: true}
stop: {metric: null, goal: null, target: null, patience: null}
weighting: examples
algorithm: {kind: scaffold, lr: null}
privacy: null
topology: {kind: ring}
vertical:
  id: null
  columns: {}
  embedding: 16
  top: [64]
codec: {kind: lossless}
faults:
  dropout: null
  downtime: null
  attack: null
  churn: null
  stragglers: null
  latency: null
  jitter: null
  bandwidth: null
  loss: null
  duplicate: null
  reorder: null
  groups: []
  schedule: []
  partitions: []
fleet: []
baseline: null
engine: auto
device: cpu
