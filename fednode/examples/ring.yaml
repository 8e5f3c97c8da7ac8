# Four peers on a ring, with no coordinator.
name: ring
mode: decentralized
topology: ring
nodes: 4
rounds: 30
data: {source: synthetic}
model: {kind: mlp, hidden: [32]}
train: {epochs: 3}
