"""How often the 95% intervals of a broken line's breaks hold the true places: the table in docs/piecewise.md."""

import numpy as np

import regressa as rg

DRAWS = 1000
DESIGNS = [(30, {4: -2}), (100, {4: -0.5}), (100, {1.5: -2}), (1000, {4: -1}), (100, {3: -2, 7: 1.5})]


def coverage(rows: int, changes: dict[float, float]) -> np.ndarray:
    """Of the profile intervals and of Wald's, for each break."""
    random, places, hits = np.random.default_rng(0), np.array(list(changes)), []
    for _ in range(DRAWS):
        x = random.uniform(0, 10, rows)
        y = random.normal(np.maximum(x[:, None] - places, 0) @ list(changes.values()))
        fit = rg.piecewise("y ~ x", {"x": x, "y": y}, n_breaks=len(places))
        ends = (fit.confint(method=each)[-len(places) :, 2:].to_numpy().T for each in ("profile", "wald"))
        hits.append([(low <= places) & (places <= high) for low, high in ends])
    return np.mean(hits, axis=0)


if __name__ == "__main__":
    print("| Rows | Breaks | Changes of slope | Profile | Wald |\n|---|---|---|---|---|")
    for rows, changes in DESIGNS:
        shares = ([f"{share:.1%}" for share in each] for each in coverage(rows, changes))
        print("|", " | ".join(", ".join(map(str, cell)) for cell in ([rows], changes, changes.values(), *shares)), "|")
