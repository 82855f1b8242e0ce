"""Running independent units of work: in this process if the job is small, otherwise on Dask."""

from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

from pipeline.executors.outcomes import Outcome, R, U, attempt
from pipeline.models.compute.threads import usable_cores
from pipeline.terminal import progress


@dataclass(frozen=True)
class Compute:
    """Where to run. What is None is chosen from the job and the machine."""

    workers: int | None = None
    threads: int | None = None
    scheduler: str | None = None


def run_units(
    work: Callable[[U, int], R],
    units: Sequence[U],
    compute: Compute,
    *,
    description: str,
    group: Callable[[U], Hashable] | None = None,
    small: int = 16,
    worker_gb: float = 1.0,
    overlap: int = 1,
) -> Generator[Outcome[U, R], None, None]:
    """Call `work(unit, threads)` for each unit, with a progress bar, and yield the outcomes as they come.

    `work` and the units must pickle, and `work` reads and writes storage itself. It may run twice if a worker dies.
    A unit that raises fails alone, except that a WriteError ends the run. Units of one `group` go to one worker, in
    order, for as long as no other worker is idle. Unless the user chose, up to `small` units run in this process on
    all its cores, and more get as many workers as there are cores and `worker_gb` of free memory. In this process,
    `overlap` units run at once, which keeps a GPU busy.
    """
    if not units:
        return
    workers, threads = _size(compute, len(units), small, worker_gb)
    with progress(description, len(units)) as advance, ExitStack() as stack:
        if compute.scheduler or workers > 1:
            from pipeline.executors.cluster import connect, distribute

            client = stack.enter_context(connect(compute.scheduler, workers, threads))
            outcomes = distribute(client, work, units, group, compute.threads if compute.scheduler else threads)
        else:
            from threadpoolctl import threadpool_limits

            stack.enter_context(threadpool_limits(threads))
            pool = ThreadPoolExecutor(overlap)
            stack.callback(pool.shutdown, cancel_futures=True)
            # The main thread does the work if it can, since only there does Ctrl-C stop it at once.
            each: Callable[..., Iterator[Outcome[U, R]]] = pool.map if overlap > 1 else map
            outcomes = each(lambda unit: Outcome(unit, *attempt(work, unit, threads)), units)
        for outcome in outcomes:
            advance()
            yield outcome


def _size(compute: Compute, units: int, small: int, worker_gb: float) -> tuple[int, int]:
    """How many workers, and how many threads in each."""
    if compute.workers:
        workers = min(compute.workers, units)
        return workers, compute.threads or compute.workers // workers
    cores, workers = usable_cores(), 1
    if units > small and cores >= 2 * (compute.threads or 1):
        import psutil
        from dask.system import CPU_COUNT  # These two know the limits that containers and batch systems set.
        from distributed.system import MEMORY_LIMIT

        cores = min(cores, CPU_COUNT)
        fitting = int(min(MEMORY_LIMIT, psutil.virtual_memory().available) / (worker_gb * 1e9))
        workers = max(1, min(cores // (compute.threads or 1), units, fitting))
    return workers, compute.threads or cores // workers
