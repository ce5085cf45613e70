"""Draw the one picture that no page saves. docs/pictures/draw.py draws the others."""

from pathlib import Path

import numpy as np

import regressa as rg

random = np.random.default_rng(0)
y = random.random(1000)
branches = rg.mdn("y ~ x", {"x": y + 0.3 * np.sin(2 * np.pi * y) + random.uniform(-0.1, 0.1, 1000), "y": y})
branches.plot().savefig(Path(__file__).with_name("branches.png"), dpi=90)
