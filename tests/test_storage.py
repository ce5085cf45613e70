"""Model files: what they hold, and how damage shows."""

import json
import os
import pickle
import zipfile

import numpy as np
import polars as pl
import pytest
from fuzz.model_files import forge, members_of, pack, places
from numpy.testing import assert_array_equal
from saved.cases import rows

import regressa as rg


@pytest.fixture
def fit():
    return rg.glm("count ~ ns(x, df = 2) + z * g", rows(), family="poisson")


@pytest.fixture
def path(fit, tmp_path):
    fit.save(tmp_path / "model")
    return tmp_path / "model"


def test_a_file_holds_no_rows_and_no_path(tmp_path):
    data = pl.DataFrame(rows(5000)).with_columns(private=pl.lit("unseen"))
    data.write_parquet(tmp_path / "secret.parquet")
    rg.lm("y ~ x + g", tmp_path / "secret.parquet", weights=np.ones(5000)).save(tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    assert len(content) < 5000
    assert not any(word in content for word in (b"secret", b"private", b"unseen", tmp_path.name.encode()))
    assert len(pickle.dumps(rg.lm("y ~ x + g", data))) < 5000
    with pytest.raises(rg.DataError, match="data="):
        rg.load(tmp_path / "model").predict()


def test_a_dot_keeps_its_meaning(tmp_path):
    data = {name: rows()[name] for name in ("y", "x", "z", "w")}
    fit = rg.lm("y ~ . - z", data, freq_weights="w")
    fit.save(tmp_path / "model")
    assert_array_equal(rg.load(tmp_path / "model").predict({"x": data["x"], "new": data["z"]}), fit.predict())


def test_a_loaded_fit_predicts_on_the_compiled_path(fit, path):
    assert_array_equal(rg.load(path).predict(rows(300_000)), fit.predict(rows(300_000)))


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(rg.OutputError, match="No space"):
        rg.lm("y ~ x", rows()).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "place", [None, "", ".", "absent/model", "a" * 5000, "a\0b", "~nobody-at-all/model"], ids=range(7)
)
def test_paths_that_cannot_be_used(fit, place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rg.OutputError):
        fit.save(place)
    with pytest.raises(rg.ModelFileError):
        rg.load(place)


def test_saving_never_overwrites_the_data(tmp_path):
    pl.DataFrame(rows()).write_csv(tmp_path / "rows.csv")
    with pytest.raises(rg.OutputError, match="the data"):
        rg.lm("y ~ x", tmp_path / "rows.csv").save(tmp_path / "rows.csv")


def test_damaged_bytes_are_refused_or_harmless(fit, path):
    content, expected, random = path.read_bytes(), fit.predict(rows(5)), np.random.default_rng(0)
    for cut in range(0, len(content), 97):
        path.write_bytes(content[:cut])
        with pytest.raises(rg.ModelFileError):
            rg.load(path)
    for place in range(0, len(content), 5):
        path.write_bytes(content[:place] + random.bytes(1) + content[place + 1 :])
        try:
            loaded = rg.load(path)
        except rg.ModelFileError:
            continue
        assert_array_equal(loaded.predict(rows(5)), expected)


def test_every_edit_is_refused(path):
    members = members_of(path)
    document = json.loads(members["model.json"])
    for node, key, _ in list(places(document)):
        node[key], old = 10**12, node[key]
        pack(path, members | {"model.json": json.dumps(document)})
        node[key] = old
        with pytest.raises(rg.ModelFileError):
            rg.load(path)
    for name, content in members.items():
        for edited in (members | {name: content + bytes(8)}, {key: members[key] for key in members if key != name}):
            pack(path, edited)
            with pytest.raises(rg.ModelFileError):
                rg.load(path)


def test_a_scaling_that_would_overrun_the_kernels_is_refused_whatever_the_checksum(path):
    members = members_of(path)
    document = json.loads(members["model.json"])
    centre = next(
        node[key] for node, key, _ in places(document) if key == "centre" and "scale" in node and "kinds" in node
    )
    centre["shape"] = [1]
    forge(path, members | {centre["file"]: bytes(8)}, document)
    with pytest.raises(rg.ModelFileError, match="scaling"):
        rg.load(path)


def test_foreign_compressed_and_newer_files(fit, path):
    members = members_of(path)
    for content in (b"y,x\n1,2\n", pickle.dumps(fit)):
        path.write_bytes(content)
        with pytest.raises(rg.ModelFileError, match="not a regressa model"):
            rg.load(path)
    for document, cause in (("[" * 10**5, "damaged"), ('{"format": "regressa model", "version": 99}', "newer")):
        pack(path, {"model.json": document})
        with pytest.raises(rg.ModelFileError, match=cause):
            rg.load(path)
    pack(path, members, zipfile.ZIP_DEFLATED)
    with pytest.raises(rg.ModelFileError, match="compressed"):
        rg.load(path)


class Cube(rg.Link):
    name = "cube root"
    mean_range = (0, np.inf)

    def link(self, mu):
        return np.cbrt(mu)

    def inverse(self, eta):
        return eta**3

    def slope(self, eta, mu):
        return 3 * eta**2


class Squares(rg.Family):
    name = "gaussian"  # a built-in name must not bring back the built-in family
    default_link = Cube()

    def variance(self, mu):
        return np.ones_like(mu)

    def deviance(self, y, mu):
        return (y - mu) ** 2


@pytest.mark.parametrize(("option", "part"), [("family", Squares()), ("link", Cube())])
def test_own_code_is_asked_for_again(option, part, path):
    with pytest.raises(rg.OptionError, match=f"no {option} of your own"):
        rg.load(path, **{option: part})
    fit = rg.glm("positive ~ x", rows(), **{option: part})
    fit.save(path)
    for wrong in (None, part.name, type(part)):
        with pytest.raises(rg.ModelFileError, match=f"{option}="):
            rg.load(path, **{option: wrong})
    assert_array_equal(rg.load(path, **{option: part}).predict(rows()), fit.predict())
    assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(rows()), fit.predict())


def test_two_saved_classes_cannot_share_a_name():
    from regressa.models.storage import saveable

    with pytest.raises(TypeError, match="another name"):
        saveable(type("Design", (), {}))
