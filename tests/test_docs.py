"""The examples, the code in the docs, and the benchmark command all run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import linmod

ROOT = Path(__file__).parent.parent
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text("utf-8")
]


def output_of(script, *arguments, folder):
    command = [sys.executable, str(script), *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def test_quickstart(tmp_path):
    assert re.search(r"alpha: 0\.\d+.* ms.*proline", output_of(ROOT / "examples/quickstart.py", folder=tmp_path), re.S)


@pytest.mark.parametrize(
    "name, shows",
    [
        ("outliers", "Theil-Sen"),
        ("biomarkers", "kept: age, sex, gene 0, gene 1, gene 2"),
        ("claims", "cluster standard"),
    ],
)
def test_examples_with_pictures(name, shows, tmp_path):
    assert shows in output_of(ROOT / f"examples/{name}.py", folder=tmp_path)
    assert (tmp_path / f"{name}.png").stat().st_size > 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory cap")
def test_parquet_example(tmp_path):
    shown = output_of(ROOT / "examples/larger_than_memory.py", "--cap=16000", "--times=0.004", folder=tmp_path)
    assert re.search(r"Ridge\(\): passes 1, .* within 0\.0.*\nLogistic.* within 0\.0", shown)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_in_the_docs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, names = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S), {}
    assert blocks
    for block in blocks:
        exec(block, names)


def test_the_reference_has_every_public_name():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/api/*.md"))
    assert set(linmod.__all__) <= set(re.findall(r"::: linmod\.(\w+)", pages))


def test_sweep(tmp_path):
    assert "1 cells" in output_of(ROOT / "benchmarks/race.py", "--sweep", "/Ridge/tiny/", folder=tmp_path)


def test_race(tmp_path):
    table = output_of(ROOT / "benchmarks/race.py", "lasso/small", folder=tmp_path)
    assert re.search(r"\| lasso/small \| [\d.]+ ms \|", table)
    assert (tmp_path / "race.png").stat().st_size > 0
