"""What a benchmark problem is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any

Run = Callable[[float], Any]  # from a tolerance to a result
MANY = 100_000  # iterations, so that only the tolerance stops a solver


@dataclass
class Job:
    """`fit(library, tol, **options)` suits any library with scikit-learn's interface.

    A result is accurate if its `loss` is within `slack`, relative, of the best. `variants` gives a peer's name
    its module and options, and `others` are peers with interfaces of their own.
    """

    fit: Callable[..., Any]
    loss: Callable[[Any], Any]
    slack: float = 1e-6
    iterative: bool = True
    variants: dict[str, tuple[str, dict[str, Any]]] = field(default_factory=dict)
    others: dict[str, Run] = field(default_factory=dict)
    stock: bool = True  # whether scikit-learn can do it

    @classmethod
    def matching(cls, fit: Callable[..., Any], slack: float, **fields: Any) -> "Job":
        """A job with no objective: its result must be within `slack` of scikit-learn's at a tight tolerance."""
        reference = cache(lambda: fit(import_module("sklearn.linear_model"), 1e-8))
        return cls(fit, lambda result: 1 + abs(result - reference()).max() / abs(reference()).max(), slack, **fields)

    def run(self, module: str, **options: Any) -> Run:
        return lambda tol: self.fit(import_module(module), tol, **options)

    def peers(self) -> dict[str, Run]:
        variants = {"scikit-learn": ("sklearn.linear_model", {})} | self.variants if self.stock else {}
        return {name: self.run(module, **options) for name, (module, options) in variants.items()} | self.others


def scikit_learn_with(**options: Any) -> dict[str, tuple[str, dict[str, Any]]]:
    """A variant of scikit-learn that may beat its defaults."""
    return {f"scikit-learn {next(iter(options.items()))}": ("sklearn.linear_model", options)}
