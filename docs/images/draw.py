"""Draw the pictures of docs/plots.md."""

from pathlib import Path

import regressa as rg

fit = rg.glm("cbind(alive, dead) ~ food + oxygen", rg.examples.fish(300), family="binomial")
for kind in ("diagnostics", "effect"):
    fit.plot(kind).savefig(Path(__file__).with_name(f"{kind}.png"), dpi=70)
