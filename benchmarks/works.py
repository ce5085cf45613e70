"""The workloads: each is a model, a seeded table and a target, described in no tool's own terms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
MOTOR, HOUSING = DATA / "freMTPL2freq.parquet", DATA / "california_housing.csv"
SEED = 2718
FACTOR_LEVELS = (3, 5, 8, 12, 20, 35, 70, 100)


@dataclass(frozen=True)
class Work:
    """A model of `response` on `columns`, in that order, with an intercept and treatment contrasts."""

    name: str
    title: str
    target: float  # how many times faster than the fastest peer
    family: str  # gamma and the counts use the log link
    load: Callable[[], pl.DataFrame]
    columns: tuple[str, ...]
    factors: tuple[str, ...] = ()
    coded: tuple[str, ...] = ()  # the factors that the table holds as integers
    logged: tuple[str, ...] = ()
    response: str = "y"
    exposure: str | None = None
    large: bool = True
    many_levels: bool = False  # too many for a dense reference, so only the numeric columns' answers are checked
    absorbed: bool = False

    @property
    def numeric(self) -> list[str]:
        return [column for column in self.columns if column not in self.factors]

    @property
    def used(self) -> list[str]:
        return [self.response, *self.columns, *([self.exposure] if self.exposure else [])]

    @property
    def formula(self) -> str:
        """The model as R would write it."""
        if self.absorbed:
            return f"{self.response} ~ {' + '.join(self.numeric)} | {' + '.join(self.factors)}"
        spelling = {c: f"factor({c})" for c in self.coded} | {c: f"log({c})" for c in self.logged}
        terms = [spelling.get(column, column) for column in self.columns]
        offset = [f"offset(log({self.exposure}))"] if self.exposure else []
        return f"{self.response} ~ {' + '.join(terms + offset)}"

    def frames(self) -> dict[str, object]:
        """The same table in each frame library."""
        table = self.load()
        return {"polars": table, "pandas": table.to_pandas()}


def catalogue(motor: Path) -> dict[str, Work]:
    """Every work by name; `motor` is the Parquet file of the French motor claims, freMTPL2freq."""
    works = [
        _simulated("logistic", "logistic, 1,000,000 x 50", 5, "binomial", 1_000_000, 50),
        _simulated("gamma", "gamma, 1,000,000 x 50", 5, "gamma", 1_000_000, 50),
        _simulated("factors", "Poisson, 1,000,000 x (5 + 8 factors)", 5, "poisson", 1_000_000, 5, FACTOR_LEVELS),
        Work(
            "motor",
            "Poisson, motor claims, 678,013 rows",
            5,
            "poisson",
            partial(pl.read_parquet, motor),
            ("Area", "VehPower", "VehAge", "DrivAge", "BonusMalus", "VehBrand", "VehGas", "Density", "Region"),
            factors=("Area", "VehPower", "VehBrand", "VehGas", "Region"),
            coded=("VehPower",),
            logged=("Density",),
            response="ClaimNb",
            exposure="Exposure",
        ),
        _simulated("ols", "least squares, 2,000,000 x 20", 2, "gaussian", 2_000_000, 20),
        _simulated("small", "logistic, 1,000 x 5", 1, "binomial", 1_000, 5),
        _simulated(
            "negbin", "negative binomial, 500,000 x (10 + 1 factor)", 3, "negative_binomial", 500_000, 10, (12,)
        ),
        _simulated("multinomial", "4 classes, 500,000 x (10 + 1 factor)", 3, "multinomial", 500_000, 10, (12,)),
        _absorbed("absorbed-linear", "absorbed 20,000 + 1,000 levels, linear, 1,000,000 x 5", "gaussian"),
        _absorbed("absorbed-poisson", "absorbed 20,000 + 1,000 levels, Poisson, 1,000,000 x 5", "poisson"),
        replace(
            _simulated(
                "levels", "Poisson, 1,000,000 x (5 + 2,000 + 500 levels)", 3, "poisson", 1_000_000, 5, (2000, 500)
            ),
            many_levels=True,
        ),
    ]
    return {work.name: work for work in works}


def _absorbed(name: str, title: str, family: str) -> Work:
    """With integer identifiers, as panels have."""
    work = _simulated(name, title, 3, family, 1_000_000, 5, (20_000, 1000))
    return replace(work, load=partial(_with_identifiers, work), many_levels=True, absorbed=True)


def _with_identifiers(work: Work) -> pl.DataFrame:
    return work.load().with_columns(pl.col(*work.factors).to_physical().cast(pl.Int64))


def on_cluster() -> Work:
    return _simulated("cluster", "logistic on two Dask workers, 4,000,000 x 20", 5, "binomial", 4_000_000, 20)


def in_groups() -> list[Work]:
    titles = {"gaussian": "5,000 linear fits of 200 x 4", "binomial": "5,000 logistic fits of 200 x 4"}
    return [_simulated("groups", title, 20, family, 1_000_000, 4) for family, title in titles.items()]


def _simulated(
    name: str, title: str, target: float, family: str, rows: int, width: int, levels: tuple[int, ...] = ()
) -> Work:
    numeric = tuple(f"x{j + 1}" for j in range(width))
    factors = tuple(f"f{j + 1}" for j in range(len(levels)))
    load = partial(_simulate, family, rows, numeric, dict(zip(factors, levels, strict=True)))
    return Work(name, title, target, family, load, numeric + factors, factors, large=rows >= 100_000)


def _simulate(family: str, rows: int, numeric: tuple[str, ...], factors: dict[str, int]) -> pl.DataFrame:
    rng = np.random.default_rng(SEED)
    equations = 3 if family == "multinomial" else 1
    signal = np.zeros((equations, rows))
    columns = {}

    # A few shared causes correlate the columns, by about 0.25 typically and 0.7 at most.
    causes = rng.standard_normal((3, rows))
    for j, name in enumerate(numeric):
        standard = rng.normal(0, 0.6, 3) @ causes + rng.standard_normal(rows)
        if j % 4 == 3:
            standard = np.exp(0.3 * standard)  # skewed, as amounts are
        standard = (standard - standard.mean()) / standard.std()
        signal += rng.normal(0, 0.6 / np.sqrt(len(numeric)), (equations, 1)) * standard
        columns[name] = 10 ** rng.uniform(-1, 2) * (standard + rng.uniform(0, 4))

    for name, count in factors.items():
        # Zipf's law; with thousands of levels a gentler one, so that hardly any lacks events, which peers refuse.
        shares = 1 / np.arange(1, count + 1) if count < 500 else 1 / (np.arange(count) + count / 2)
        codes = rng.choice(count, rows, p=rng.permutation(shares) / shares.sum())
        signal += rng.normal(0, 0.15, (equations, count))[:, codes]
        columns[name] = _categorical(codes, count)

    return pl.DataFrame({"y": _response(rng, family, signal), **columns})


def _response(rng: np.random.Generator, family: str, signal: np.ndarray) -> np.ndarray | pl.Series:
    eta = signal[0]
    match family:
        case "gaussian":
            return rng.normal(10 + eta)
        case "binomial":
            return rng.binomial(1, expit(eta - 1))
        case "gamma":
            return rng.gamma(2, np.exp(eta + 5) / 2)
        case "poisson":
            return rng.poisson(np.exp(eta - 1))
        case "negative_binomial":
            return rng.poisson(rng.gamma(2, np.exp(eta + 0.5) / 2))
    utility = np.vstack([np.zeros_like(eta), signal - 0.4])
    return _categorical((utility + rng.gumbel(size=utility.shape)).argmax(axis=0), len(utility))


def _categorical(codes: np.ndarray, count: int) -> pl.Series:
    # Padded, so that tools that sort the levels and tools that keep their order agree.
    levels = [f"L{level:05}" for level in range(count)]
    return pl.Series(levels, dtype=pl.Enum(levels)).gather(codes)
