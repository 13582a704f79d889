"""asv's view of the problems: linmod's time and memory at scikit-learn's default tolerance."""

import tracemalloc
from typing import ClassVar

from .problems import PROBLEMS


class Fit:
    params: ClassVar = [list(PROBLEMS)]
    param_names: ClassVar = ["problem"]

    def setup(self, name: str) -> None:
        self.run = PROBLEMS[name]().run("linmod")
        self.run(1e-4)  # imports and thread pools

    def time_fit(self, name: str) -> None:
        self.run(1e-4)

    def peakmem_fit(self, name: str) -> None:
        self.run(1e-4)

    def track_peak_allocation(self, name: str) -> int:
        """The fit's own arrays. The process's peak above includes making the data."""
        tracemalloc.start()
        self.run(1e-4)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    track_peak_allocation.unit = "bytes"
