"""Fit ridge and logistic regression to Parquet files several times as large as the memory that this process may use.

It needs pyarrow, and Linux to enforce the cap. The files go in a temporary folder.
"""

import argparse
import math
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import linmod

ROWS, FEATURES = 50_000, [f"x{j}" for j in range(49)] + ["time"]
TRUTH = np.linspace(-1, 1, 49)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cap", type=int, default=1000, help="megabytes of heap, stacks and other private memory")
parser.add_argument("--times", type=float, default=4, help="the data set's size over the cap")
arguments = parser.parse_args()
pa.set_memory_pool(pa.system_memory_pool())  # its own allocator reserves address space in large pieces
resource.setrlimit(resource.RLIMIT_DATA, (arguments.cap * 10**6,) * 2)


def write(path: Path, day: int) -> None:
    rng = np.random.default_rng(day)
    X = rng.normal(size=(49, ROWS))
    score = TRUTH @ X
    columns = [
        *X,
        1.7e9 + 86_400 * (day + rng.random(ROWS)),
        score + rng.normal(size=ROWS),
        score > rng.logistic(size=ROWS),
    ]
    pq.write_table(pa.table(columns, [*FEATURES, "amount", "clicked"]), path, use_dictionary=False, compression="none")


def batches(folder: Path, target: str) -> Iterator[tuple[pa.Table, np.ndarray]]:
    for path in sorted(folder.iterdir()):
        table = pq.ParquetFile(path).read([*FEATURES, target], use_threads=False)
        yield table.select(FEATURES), table[target].to_numpy()


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    for day in range(math.ceil(arguments.times * arguments.cap * 10**6 / (ROWS * len(FEATURES) * 8))):
        write(folder / f"{day:04}.parquet", day)
    size = sum(path.stat().st_size for path in folder.iterdir())
    print(f"{size / 1e6:,.0f} MB of Parquet, under a cap of {arguments.cap} MB")
    for model, target in (linmod.Ridge(), "amount"), (linmod.LogisticRegression(), "clicked"):
        start = time.perf_counter()
        linmod.fit_batches(model, lambda target=target: batches(folder, target))
        error, seconds = np.abs(model.coef_.ravel()[:49] - TRUTH).max(), time.perf_counter() - start
        print(f"{model}: passes {model.n_passes_}, {seconds:.1f} s, coefficients within {error:.3f} of the truth")
print(f"Peak resident size: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB")
