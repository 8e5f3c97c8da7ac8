"""Fine-tunes a new head on a frozen backbone. Only the head crosses the network."""

import fednode

backbone = fednode.simulate("digits", rounds=10, progress=False)
model = {"weights": backbone.path, "frozen": ["1", "3"], "fresh": "5"}  # The MLP's layers go by their numbers.
tuned = fednode.simulate("digits", rounds=10, model=model, fleet={"link": "wifi"})
print(f"{tuned.history[-1]['bytes_up']:,} bytes up a round, against {backbone.history[-1]['bytes_up']:,}")
print(f"accuracy {tuned.summary.accuracy:.3f}")
