"""Draw the pictures of the manual."""

from pathlib import Path

import numpy as np

import regressa as rg

fit = rg.glm("cbind(alive, dead) ~ food + oxygen", rg.examples.fish(300), family="binomial")
for kind in ("diagnostics", "effect"):
    fit.plot(kind).savefig(Path(__file__).with_name(f"{kind}.png"), dpi=70)

random = np.random.default_rng(0)
y = random.random(1000)
branches = rg.mdn("y ~ x", {"x": y + 0.3 * np.sin(2 * np.pi * y) + random.uniform(-0.1, 0.1, 1000), "y": y})
branches.plot().savefig(Path(__file__).with_name("branches.png"), dpi=90)
