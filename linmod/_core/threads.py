"""Python threads over kernels that release the GIL. No OpenMP: it hangs after a fork."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

WORK_PER_THREAD = 250_000  # values streamed from cache; under this, waking a thread costs more than it saves


class _Scope(threading.local):
    threads: int | None = None
    cancelled: threading.Event | None = None


class _Cancelled(BaseException):
    """Ends a worker whose caller has failed or was interrupted."""


class _Shared:
    """What belongs to the whole process. BLAS limits do, so they are counted: the lowest one held applies."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.limits: list[int] = []
        self.originals: list[tuple[Any, int]] = []
        self.pool: Any = None

    def apply_limits(self) -> None:
        for library, threads in self.originals:
            library.set_num_threads(min([threads, *self.limits]))


_scope, _shared, _UNCHANGED = _Scope(), _Shared(), nullcontext()


def _reset_in_child() -> None:
    global _shared
    if _shared.limits:
        _shared.limits.clear()
        _shared.apply_limits()
    _shared = _Shared()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_in_child)


@cache
def _find_blas(scipy_loaded: bool) -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def blas_libraries() -> list[Any]:
    return _find_blas("scipy.linalg" in sys.modules)


def _blas_threads() -> list[tuple[Any, int]]:
    """Each BLAS with the thread count that the user gave it."""
    with _shared.lock:
        held = dict(_shared.originals) if _shared.limits else {}
        return [(library, held.get(library) or library.get_num_threads()) for library in blas_libraries()]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def available() -> int:
    """How many threads the calling thread may use: its `n_jobs`, or as many as BLAS may."""
    return _scope.threads or min((threads for _, threads in _blas_threads()), default=_cores())


def threads_for(work: float) -> int:
    return 1 if work < 2 * WORK_PER_THREAD else int(min(available(), work // WORK_PER_THREAD))


@contextmanager
def limit_blas(threads: int) -> Iterator[None]:
    shared = _shared
    with shared.lock:
        shared.originals = _blas_threads()
        shared.limits.append(threads)
    try:
        with shared.lock:
            shared.apply_limits()
        yield
    finally:
        with shared.lock:
            shared.limits.remove(threads)
            shared.apply_limits()


def serial_blas(size: int) -> AbstractContextManager[None]:
    """For a solver on data of this size that has threads of its own. Idle BLAS threads would spin beside them."""
    return limit_blas(1) if size > 10_000 else _UNCHANGED


def factorising(shape: tuple[int, int]) -> AbstractContextManager[None]:
    """`serial_blas` for a direct solver, unless its square matrix is so large that BLAS's own threads pay."""
    return serial_blas(shape[0] * shape[1]) if min(shape) < 1500 else _UNCHANGED


def using(n_jobs: int | None) -> AbstractContextManager[None]:
    """Let the block use `n_jobs` threads; -1 means every core, -2 all but one, and None changes nothing."""
    return _UNCHANGED if n_jobs is None else _using(n_jobs if n_jobs > 0 else max(_cores() + 1 + n_jobs, 1))


@contextmanager
def _using(threads: int) -> Iterator[None]:
    outer, _scope.threads = _scope.threads, threads
    try:
        with limit_blas(threads):
            yield
    finally:
        _scope.threads = outer


def checkpoint() -> None:
    """Kernels call this now and then. Running it is what lets the main thread handle signals."""
    if _scope.cancelled and _scope.cancelled.is_set():
        raise _Cancelled


def parallel(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Map `function` over `items`. The caller is one of the threads, and none outlives the call."""
    if threads <= 1 or len(items) <= 1:
        return [function(item) for item in items]
    total, threads = threads, min(threads, len(items))
    results: list[Any] = [None] * len(items)
    queue, cancelled = iter(range(len(items))), _scope.cancelled or threading.Event()

    def work() -> None:
        outer = _scope.threads, _scope.cancelled
        _scope.threads, _scope.cancelled = total // threads, cancelled
        try:
            for i in queue:
                checkpoint()
                results[i] = function(items[i])
        except _Cancelled:
            pass
        except BaseException:
            cancelled.set()
            raise
        finally:
            _scope.threads, _scope.cancelled = outer

    helpers = []
    try:
        for _ in range(threads - 1):
            helpers.append(_start(work))
        work()
        for helper in helpers:
            helper.cancel() or helper.result()
    except BaseException:
        cancelled.set()
        for helper in helpers:
            helper.cancel() or helper.exception()
        raise
    checkpoint()
    return results


def _start(work: Callable[[], None]) -> Any:
    if _shared.pool is None:
        from concurrent.futures import ThreadPoolExecutor

        _shared.pool = ThreadPoolExecutor(max(_cores(), 32), "linmod")
    try:
        return _shared.pool.submit(work)
    except RuntimeError as error:
        raise MemoryError(f"linmod could not start a thread ({error}). With n_jobs=1 it needs none.") from error


def spans(size: int, parts: int) -> list[tuple[int, int]]:
    """Cut range(size) into at most `parts` nearly equal pieces."""
    if (parts := min(parts, size)) <= 1:
        return [(0, size)]
    return [(size * i // parts, size * (i + 1) // parts) for i in range(parts)]
