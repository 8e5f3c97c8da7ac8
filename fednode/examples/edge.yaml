# How long to 90% on slow devices and links, when three in ten drop out? For `fednode simulate`.
name: edge
nodes: 20
rounds: 100
data: {source: digits, partition: {kind: dirichlet, alpha: 0.5}}
model: {kind: mlp, hidden: [200]}
train: {epochs: 3, momentum: 0.9}
round: {fraction: 0.5}
stop: {target: 0.9}
faults: {dropout: 0.3}
fleet:
  - {share: 0.7, device: pi4, link: wifi}
  - {share: 0.3, device: pi-zero, link: 3g}
