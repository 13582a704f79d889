"""The example service, as a process on loopback."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pandas as pd
import pytest

import linmod

EXAMPLES = Path(__file__).parent.parent / "examples"
COMMAND = [sys.executable, EXAMPLES / "service.py", "--port", "0"]
WINE = {"color_intensity": 5.6, "flavanoids": 3.1, "proline": 1065}


@contextmanager
def serving(*arguments, folder):
    with subprocess.Popen([*COMMAND, *arguments], cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield int(process.stdout.readline().rpartition("127.0.0.1:")[2])
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with serving(folder=tmp_path_factory.mktemp("service")) as port:
        yield port


def post(port, body, headers=()):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("POST", "/", body if isinstance(body, bytes) else json.dumps(body), dict(headers))
        response = connection.getresponse()
        return response.status, json.load(response)


def test_it_trains_its_own_model(port):
    status, result = post(port, WINE)
    assert (status, result["prediction"]) == (200, "strong")
    assert result["probabilities"]["strong"] == pytest.approx(1 - result["probabilities"]["light"])
    assert post(port, WINE | {"color_intensity": 2, "proline": 400})[1]["prediction"] == "light"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"color_intensity": 5.6, "flavanoids": 3.1}, "'proline' is missing"),
        *[(WINE | {"proline": value}, "'proline' must be") for value in ("high", None, [1], float("nan"), 10**400)],
        ([5.6, 3.1, 1065], "JSON object"),
        (b"", "Expecting value"),
        (b"\xff", "decode"),
    ],
)
def test_bad_input(port, body, message):
    status, result = post(port, body)
    assert status == 400
    assert message in result["error"]
    assert post(port, WINE)[0] == 200


@pytest.mark.parametrize(("length", "status"), [(2**20 + 1, 413), (-1, 413), ("many", 400)])
def test_a_bad_length_is_refused_before_reading(port, length, status):
    assert post(port, b"", {"Content-Length": length})[0] == status


def test_a_saved_model_serves_several_clients(tmp_path):
    X = pd.read_csv(EXAMPLES / "data/wine.csv")[:40]
    y = X.pop("alcohol")
    model = linmod.Ridge().fit(X, y)
    linmod.save(model, tmp_path / "ridge")
    with serving("ridge", folder=tmp_path) as port, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda row: post(port, row), X.to_dict("records")))
    assert results == [(200, {"prediction": pytest.approx(value)}) for value in model.predict(X)]


def test_a_model_needs_feature_names(tmp_path):
    linmod.save(linmod.Ridge().fit([[0], [1]], [0, 1]), tmp_path / "ridge")
    result = subprocess.run([*COMMAND, tmp_path / "ridge"], capture_output=True, text=True, timeout=60)
    assert "no feature names" in result.stderr
