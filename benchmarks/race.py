"""Time linmod against scikit-learn and whichever other peers are installed, at equal accuracy.

Each library's tolerance is tightened tenfold at a time until its result is accurate, and it is timed there.
"""

import argparse
import contextlib
import io
import math
import time
import warnings
from pathlib import Path

import numpy as np
from suite.job import Job, Run
from suite.problems import PROBLEMS
from threadpoolctl import threadpool_limits

TOLERANCES = [10.0**-k for k in range(2, 15)]
GIVE_UP = 30  # seconds for one fit


def seconds(run: Run, tol: float) -> float:
    """The best of several runs."""
    time.sleep(0.12)  # the last run's threads stop spinning
    times: list[float] = []
    while len(times) < 2 or (sum(times) < 0.35 and len(times) < 25):
        start = time.perf_counter()
        run(tol)
        times.append(time.perf_counter() - start)
    return min(times)


def accurate_tolerance(job: Job, run: Run, best: np.ndarray) -> float | None:
    for tol in TOLERANCES if job.iterative else TOLERANCES[:1]:
        start = time.perf_counter()
        if np.all(job.loss(run(tol)) <= best + job.slack * np.abs(best)):
            return tol
        if time.perf_counter() - start > GIVE_UP and tol != TOLERANCES[0]:
            break
    return None


def race(job: Job) -> dict[str, float]:
    """Seconds for each installed library: infinite if it never became accurate."""
    runs = {"linmod": job.run("linmod")} | job.peers()
    best = job.loss(runs["linmod"](1e-12))
    results = {}
    for name, run in runs.items():
        try:
            best = np.minimum(best, job.loss(run(1e-6)))
        except ImportError:
            continue
        except Exception as error:
            if name == "linmod":
                raise
            print(f"<!-- {name} is left out: {type(error).__name__} -->")
            continue
        results[name] = math.inf
    for name in results:
        if (tol := accurate_tolerance(job, runs[name], best)) is not None:
            results[name] = seconds(runs[name], tol)
            if name != "linmod":  # a peer gets its better thread setting
                with threadpool_limits(1, "blas"):
                    results[name] = min(results[name], seconds(runs[name], tol))
    return results


def draw(speedups: dict[str, tuple[float, float]], path: Path) -> None:
    """A row for each family, and a pair of dots for each problem."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    families = [name.partition("/")[0] for name in speedups]
    labels = list(dict.fromkeys(families))
    rows, (over_best, over_sklearn) = np.array([*map(labels.index, families)]), np.transpose([*speedups.values()])
    figure = Figure((8, 1.1 + 0.26 * len(labels)), layout="constrained")
    axes = figure.subplots()
    axes.scatter(over_best, rows - 0.14, 26, "#1f5c99", alpha=0.8, linewidths=0, label="over the fastest peer")
    axes.scatter(over_sklearn, rows + 0.14, 26, "#e08a2e", alpha=0.8, linewidths=0, label="over scikit-learn")
    axes.set(xscale="log", xlabel="linmod's speed-up at equal accuracy", ylim=(len(labels) - 0.4, -0.6))
    axes.set_yticks(range(len(labels)), labels)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}x", minor_formatter="")
    axes.grid(axis="x", color="0.9")
    axes.set_axisbelow(True)
    axes.axvline(1, color="black", linewidth=0.8)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=100)


def show(time: float) -> str:
    return (
        "" if math.isnan(time) else "not accurate" if time == math.inf else f"{1000 * time:.{3 if time < 1 else 5}g} ms"
    )


def show_ratio(ratio: float) -> str:
    return f"{ratio:.1f}x" if math.isfinite(ratio) else ""


def sweep(patterns: list[str], huge: bool) -> None:
    """A cell is named estimator/shape/form, and a pattern matches any part of that."""
    from suite.sweep import cells, measure

    ratios = {}
    print("| cell | linmod | scikit-learn | speed-up |\n|---|--:|--:|--:|")
    for cell in cells(huge):
        if any(pattern in f"/{cell}/" for pattern in patterns or [""]):
            with warnings.catch_warnings(action="ignore"):
                if not (times := measure(cell)):
                    continue
            ratios[cell] = times[1] / times[0]
            note = " (at equal accuracy)" * times[2]
            print(f"| {cell} | {show(times[0])} | {show(times[1])}{note} | {ratios[cell]:.2f}x |", flush=True)
    values = np.array(list(ratios.values()))
    figures = f"median {np.median(values):.1f}x, {np.mean(values >= 2):.1%} at 2x or more, {np.sum(values < 1)} slower"
    print(f"\n{len(values)} cells: {figures}.")
    print(
        "Under 2x:",
        ", ".join(f"{cell} {ratios[cell]:.2f}x" for cell in sorted(ratios, key=ratios.get) if ratios[cell] < 2),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "prefix",
        nargs="*",
        help="race the problems whose names start with one of these, or sweep the cells that contain one",
    )
    parser.add_argument("--chart", type=Path, default=Path("race.png"), help="where to save the chart")
    parser.add_argument("--sweep", action="store_true", help="time every estimator against scikit-learn's instead")
    parser.add_argument("--huge", action="store_true", help="let the sweep include matrices of 0.8 and 1.6 GB")
    arguments = parser.parse_args()
    if arguments.sweep:
        return sweep(arguments.prefix, arguments.huge)
    names = [name for name in PROBLEMS if name.startswith(tuple(arguments.prefix) or "")]
    if not names:
        parser.error(f"the problems are {', '.join(PROBLEMS)}")
    print("| problem | linmod | fastest peer | speed-up | scikit-learn | speed-up |\n|---|--:|---|--:|--:|--:|")
    speedups = {}
    for name in names:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            peers = race(PROBLEMS[name]())
        ours, fastest = peers.pop("linmod"), min(peers, key=peers.__getitem__, default="none")
        stock = min((time for peer, time in peers.items() if peer.startswith("scikit-learn")), default=math.nan)
        speedups[name] = over_best, over_stock = peers.get(fastest, math.nan) / ours, stock / ours
        cells = name, show(ours), f"{fastest.split()[0]} {show(ours * over_best)}", show_ratio(over_best), show(stock)
        print("|", " | ".join(cells), f"| {show_ratio(over_stock)} |", flush=True)
    draw({name: pair for name, pair in speedups.items() if np.isfinite(pair[0])}, arguments.chart)
    print(f"\nThe chart is in {arguments.chart}.")


if __name__ == "__main__":
    main()
