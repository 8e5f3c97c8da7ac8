# Ten nodes learn scikit-learn's handwritten digits, which need no download.
name: digits
nodes: 10
rounds: 20
data: {source: digits}
model: {kind: mlp, hidden: [200, 200]}
train: {epochs: 3, lr: 0.05, momentum: 0.9}
