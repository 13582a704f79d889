"""Which chemical measurements predict a wine's alcohol content? See data/README.md for the credit."""

import time
from pathlib import Path

import numpy as np

from linmod import LassoCV

path = Path(__file__).parent / "data" / "wine.csv"
names = path.read_text().splitlines()[0].split(",")[1:]
table = np.random.default_rng(0).permutation(np.loadtxt(path, delimiter=",", skiprows=1))  # it is sorted by grape
X, y = table[:, 1:], table[:, 0]

LassoCV().fit(X, y)  # the first fit also imports SciPy
start = time.perf_counter()
model = LassoCV(standardize=True).fit(X, y)
milliseconds = 1000 * (time.perf_counter() - start)

print(f"Chosen alpha: {model.alpha_:.4f}, from 100 alphas and 5 folds in {milliseconds:.1f} ms")
print(f"Selected {np.count_nonzero(model.coef_)} of {len(names)} features:")
for j in np.flatnonzero(model.coef_):
    print(f"  {names[j]:22}{model.coef_[j]:+.4f}")
