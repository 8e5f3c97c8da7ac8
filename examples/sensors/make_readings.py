"""Writes made-up readings of three motors to readings/, in the folder that it is run from."""

from pathlib import Path

import numpy as np
import pandas as pd

STATES = {"idle": 0.05, "running": 0.3, "worn": 0.8}

Path("readings").mkdir(exist_ok=True)
for seed, motor in enumerate(("press", "pump", "saw")):
    random = np.random.default_rng(seed)
    state = np.repeat(random.choice(list(STATES), 40), 96)
    level = np.vectorize(STATES.get)(state)
    vibration, current = level * random.normal(size=len(state)), 3 * level**0.3 + random.normal(0, 0.5, len(state))
    table = pd.DataFrame({"vibration": vibration, "current": current, "state": state})
    table.round(3).to_csv(f"readings/{motor}.csv", index=False)
