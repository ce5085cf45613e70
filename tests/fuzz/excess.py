"""An input past each limit in docs/limits.md, and words of its refusal. Run alone, it tries them under caps."""

import json
import resource
import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import pytest
from saved.cases import FOLDER, rows

import regressa as rg
from fuzz.model_files import forge, members_of, pack, places
from fuzz.trials import fault_of

CAP = 2**30
LONG = "a" * 90_000


def chain(pattern, count, joint="+"):
    return joint.join(pattern.replace("@", str(place + 1)) for place in range(count))


def formulas():
    many, long = f"({chain('I(x^@)', 11)})^11", f"I(x + (g == '{LONG}'))"
    plain = {
        "x + " * 60_000 + "x": "limit is 200,000",
        "(" * 50_000 + "x": "100 levels deep",
        "-" * 50_000 + "x": "100 levels deep",
        "log(" * 20_000 + "x": "100 levels deep",
        "x^" * 20_000 + "2": "100 levels deep",
        f"({chain('I(x^@)', 40)})^1e300": "50,000 terms",
        chain("I(x^@)", 101, ":"): "100 variables",
        chain("cut(x + @, 60)", 30, ":"): "coefficients",
        f"{long}:{many}": "limit is 100,000,000",
        "poly(x, 1e9)": "1 to 50",
        "poly(x, z, u, degree = 50)": "500 columns",
        "bs(x, degree = 1e9)": "1 to 10",
        "ns(x, df = 1e9)": "1 to 500",
        "cut(x, 1e9)": "2 to 10,000",
        "cut(x, 1:1e9)": "100,000 steps",
        "cut(x, rep(1:1e4, 1e5))": "limit is 100,000",
        f"I({chain('(x %in% 1:99999)', 1000)})": "1,000,000 values",
        chain("interaction(cut(x, 440), cut(z, 440), sep = '_@')", 100): "128 MB",
        "interaction(cut(x, 999), cut(z, 999))": "200,000 combinations",
        f"interaction(cut(x, 400), cut(z, 400), sep = '{LONG}')": "50,000,000 characters",
        f"factor(w, levels = 1:99999, labels = '{LONG}')": "50,000,000 characters",
        f"pmax({chain('x + @', 201, ',')})": "200 arguments",
        f"x | {chain('g', 40, ':')}": "10 factors",
        f"x | {chain('I(w + @)', 1000)}": "200 absorbed",
    }
    for right, words in plain.items():
        yield partial(rg.lm, f"y ~ {right}", rows()), words
    for right, words in {
        f"(1 | {chain('(g/w)', 40, ':')})": "10 factors",
        chain("(1 | I(w + @))", 1000): "200 absorbed factors or random terms",
        f"(({chain('I(x^@)', 15)})^15 || g)": "20,000 steps",
    }.items():
        yield partial(rg.mixed, f"y ~ {right}", rows()), words
    penalised = partial(rg.elastic_net, data=rows(), penalty=1.0)
    yield partial(penalised, "y ~ " + chain("bs(x + @, df = 99, degree = 1)", 9, ":")), "limit is 200,000"
    yield partial(penalised, f"y ~ {long}:cut(x, 60):cut(z, 60)"), "limit is 100,000,000"
    yield partial(penalised, f"y ~ ({chain('I(x > 0.@1)', 15)})^15"), "limit is 10,000,000"
    yield partial(rg.nls, "y ~ " + chain("a*x", 10_000), rows(), start={"a": 1}), "limit is 20,000"
    yield partial(rg.nls, "y ~ " + chain("a@*x", 501), rows(), start={f"a{k + 1}": 1 for k in range(501)}), "is 500"


def model_files(path):
    load, members = partial(rg.load, path), members_of(FOLDER / "lm.model")
    with path.open("wb") as stream:
        stream.truncate(4 * CAP)  # a hole, which takes no room on the disk
    yield load, "needs about 8.00 GB"
    pack(path, members | {"arrays/1": bytes(2**24)}, zipfile.ZIP_DEFLATED)
    yield load, "compressed"
    forge(path, members, "[" + "[]," * 6_000_000 + "0]")
    yield load, "needs about 1.1"
    forge(path, members, "[" * 100_000)
    yield load, "64 levels deep"
    document = json.loads(members["model.json"])
    empty = next(node for node, key, _ in places(document) if key == "shape" and 0 in node[key])
    empty["shape"] = [0, 10**10]
    forge(path, members, document)
    yield load, "longer than the file"


def refused(work, words):
    with pytest.raises(rg.RegressaError, match=words):
        work()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    with tempfile.TemporaryDirectory() as scratch:
        for cases in (formulas(), model_files(Path(scratch) / "model")):
            for work, words in cases:
                if fault := fault_of(partial(refused, work, words), 10):
                    sys.exit(f"{words}: {fault}")
