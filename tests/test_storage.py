"""Model files and pickles."""

import hashlib
import io
import json
import os
import pickle
import pickletools
import random
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold
from support import ESTIMATORS, example_for, regression

import linmod

pytestmark = pytest.mark.filterwarnings("ignore::linmod.ConvergenceWarning")
STORED = sorted((Path(__file__).parent / "models").glob("v*/*.linmod"))


def assert_identical(a, b):
    assert type(a) is type(b)
    if hasattr(a, "fit") or isinstance(a, linmod.Scorer):
        assert_identical(sorted(a.__getstate__().items()), sorted(b.__getstate__().items()))
    elif isinstance(a, dict):
        assert_identical(list(a.items()), list(b.items()))
    elif isinstance(a, list | tuple):
        for pair in zip(a, b, strict=True):
            assert_identical(*pair)
    else:
        assert_array_equal(*(x.toarray() if sp.issparse(x) else x for x in (a, b)), strict=True)


def reloaded(model, path):
    linmod.save(model, path)
    return linmod.load(path)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_round_trip(estimator, dtype, tmp_path):
    X, y = example_for(estimator)
    fitted = estimator().fit(pd.DataFrame(X.astype(dtype), columns=["a", "<b>", "é", ""]), y)
    for model in [estimator(), fitted] + ([linmod.freeze(fitted)] if hasattr(fitted, "predict") else []):
        assert_identical(reloaded(model, tmp_path / "model"), model)
        assert_identical(pickle.loads(pickled := pickle.dumps(model)), model)
        assert not [text for _, text, _ in pickletools.genops(pickled) if str(text).startswith("linmod.")]
    assert os.listdir(tmp_path) == ["model"]


def test_parameters_of_every_form(tmp_path):
    X, y = regression(40, 3)
    for model in (
        linmod.Lasso(np.float32(0.1), penalty_factor={0: np.inf, 2: 0}, upper_bounds=np.ones(3)).fit(X, y),
        linmod.LassoCV(cv=[(np.arange(20), [30, 31])], alphas=(1, 0.1)).fit(X, y),
        linmod.LogisticRegression(class_weight={True: 2}).fit(X, y > 3).sparsify(),
        linmod.RANSACRegressor(linmod.Ridge(2), min_samples=5).fit(X, y),
        linmod.Ridge().set_fit_request(sample_weight="w"),
    ):
        assert_identical(reloaded(model, tmp_path / "model"), model)


@pytest.mark.parametrize("seed", [0, None, np.random.RandomState(0), np.random.default_rng(0)])
@pytest.mark.parametrize("scale", [1, 1e4])
@pytest.mark.parametrize("rows", [1, 7])
def test_partial_fit_resumes_exactly(seed, scale, rows, tmp_path):
    X, y = example_for(linmod.SGDClassifier)
    model = linmod.SGDClassifier(penalty="elasticnet", average=5, random_state=seed)
    for start in range(0, 21, rows):
        model.partial_fit(scale * X[start : start + rows], y[start : start + rows], np.unique(y))
    copies = [model, reloaded(model, tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    for other in copies:
        for start in range(21, 60, rows):
            other.partial_fit(scale * X[start : start + rows], y[start : start + rows])
        assert_array_equal(other.coef_, model.coef_)


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_files_of_released_formats_open(path):
    model, expected = linmod.load(path), json.loads((path.parent / "expected.json").read_text())
    X = pd.DataFrame(expected["X"], columns=model.feature_names_in_)
    if hasattr(model, "partial_fit"):
        model.partial_fit(X[:1], model.classes_[:1])
    method = next(getattr(model, name) for name in ("predict_proba", "predict", "transform") if hasattr(model, name))
    assert_allclose(method(X), expected[path.stem], rtol=1e-10)


@pytest.mark.parametrize(
    "model, name",
    [
        (linmod.RidgeCV(scoring=lambda *_: 0), "scoring"),
        (linmod.LassoCV(cv=KFold()), "cv"),
        (linmod.RANSACRegressor(linmod.RidgeCV(scoring=max)), "estimator.scoring"),
        (type("Ridge", (linmod.Ridge,), {"__module__": "mine"})(), "the model"),
    ],
)
def test_what_cannot_be_stored_is_named(model, name, tmp_path):
    with pytest.raises(TypeError, match=f"Cannot store {name}:"):
        linmod.save(model, tmp_path / "model")
    assert not os.listdir(tmp_path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    linmod.save(linmod.Ridge(2), tmp_path / "model")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        linmod.save(linmod.Ridge(3), tmp_path / "model")
    assert (os.listdir(tmp_path), linmod.load(tmp_path / "model").alpha) == (["model"], 2)


def repacked(content, edit, compression=zipfile.ZIP_STORED):
    """The file after `edit(header, members)`, with a valid checksum."""
    source = zipfile.ZipFile(io.BytesIO(content))
    members = {name: source.read(name) for name in source.namelist()}
    edit(header := json.loads(members["model.json"]), members)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, member in (members | {"model.json": json.dumps(header)}).items():
            archive.writestr(name, member)
        archive.comment = bytes(64)
    return (body := buffer.getvalue()[:-64]) + hashlib.sha256(body).hexdigest().encode()


def test_bad_files_give_the_cause(tmp_path):
    linmod.save(linmod.Ridge().fit(*regression(10, 3)), path := tmp_path / "model")
    good = path.read_bytes()
    huge = lambda member: member.replace(b"(3,), }" + b" " * 12, b"(3000000000000,), }")  # noqa: E731
    for content, cause in [
        (b"", "not a linmod model file"),
        (pickle.dumps(linmod.Ridge()), "not a linmod model file"),
        (good[:-200], "truncated"),
        (good[:-1], "truncated"),
        (repacked(good, lambda header, _: header.update(version=2)), "version 2 is newer"),
        (repacked(good, lambda header, _: header["model"].update({"class": "load"})), "not one of"),
        (repacked(good, lambda header, _: header["model"]["attributes"].update(predict=1)), "no 'predict'"),
        (repacked(good, lambda _, members: members.update({"0.npy": huge(members["0.npy"])})), "declares the shape"),
        (repacked(good, lambda *_: None, zipfile.ZIP_DEFLATED), "compressed"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=cause):
            linmod.load(path)
    with pytest.raises(ValueError, match="max_bytes=100"):
        linmod.load(path, max_bytes=100)


def scramble(header, members, rng):
    places, nodes = [], [header["model"]]
    for node in nodes:
        keys = list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else []
        places += [(node, key) for key in keys]
        nodes += [node[key] for key in keys]
    (node, key), (other, other_key) = rng.choices(places, k=2)
    if rng.random() < 0.3:
        node[key], other[other_key] = json.loads(json.dumps([other[other_key], node[key]]))
    else:
        node[key] = rng.choice([None, -1, 0, 1, 3, 2**62, 1e300, True, "x", [], {}, {"float": "nan"}])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", STORED, ids=lambda path: path.stem)
def test_fuzz(source, tmp_path):
    """FUZZ_ROUNDS makes it longer."""
    rng, good, path = random.Random(0), source.read_bytes(), tmp_path / "model"
    X, y = example_for(linmod.SGDClassifier)
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", "60"))):
        place = rng.randrange(len(good))
        flipped = good[:place] + bytes([good[place] ^ rng.randrange(1, 256)]) + good[place + 1 :]
        path.write_bytes(rng.choice([flipped, good[:place], good + flipped[place:]]))
        with pytest.raises(ValueError, match="Cannot load"):
            linmod.load(path)
        path.write_bytes(repacked(good, lambda *parts: scramble(*parts, rng)))
        with suppress(ValueError):
            model = linmod.load(path)
            for method, arguments in [
                ("predict", [X]),
                ("transform", [X]),
                ("partial_fit", [X, y]),
                ("predict_one", X[:1]),
            ]:
                with suppress(Exception):  # a forged model may be useless, but must not crash the process
                    getattr(model, method)(*arguments)
