# Four nodes learn Fashion-MNIST. It is downloaded once, unless data.path says where it lies.
name: fashion
nodes: 4
rounds: 5
data: {source: fashion-mnist}
model: mlp
train: {momentum: 0.5}
