"""How dropout changes what a fleet of Raspberry Pis on 4G learns, and how long it takes."""

import fednode

for dropout in (0.6, 0.3, 0):
    summary = fednode.simulate(
        "digits",
        partition={"kind": "dirichlet", "alpha": 0.3},
        faults={"dropout": dropout, "downtime": 10 if dropout else None},
        fleet={"device": "pi4", "link": "4g"},
        progress=False,
    ).summary
    print(f"dropout {dropout:.0%}: {summary.virtual_seconds:.0f} s, accuracy {summary.accuracy:.3f}")
