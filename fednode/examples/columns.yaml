# Four nodes each see two rows of pixels of the same digits, and the coordinator holds the labels.
name: columns
mode: vertical
nodes: 4
rounds: 20
data: {source: digits}
model: {kind: mlp, hidden: [64]}
vertical: {embedding: 16, top: [64]}
train: {momentum: 0.9}
