"""Dask: a cluster on this machine's loopback or the user's own, and who gets which unit."""

import asyncio
import logging
import os
import pickle
import signal
import sys
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from multiprocessing import resource_tracker
from queue import Empty, SimpleQueue
from typing import Any, Generic
from uuid import uuid4

import dask
from distributed import Client, Future, KilledWorker, LocalCluster, Security, get_worker
from distributed.protocol.pickle import dumps
from threadpoolctl import threadpool_limits

from pipeline.cache.errors import DataError
from pipeline.executors.outcomes import Outcome, R, U, attempt

LOOPBACK = "127.0.0.1"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_QUIET = {
    # Units take seconds, so Dask's watch over itself many times a second only takes time from them.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}
_one_unit_at_a_time = threading.Lock()


@contextmanager
def connect(scheduler: str | None, workers: int, threads: int) -> Iterator[Client]:
    for name in ("distributed.client", "distributed.batched"):  # What they would log, we report.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        # A Dask cluster runs whatever it is sent, and on a shared machine loopback is open to every user.
        security = None if scheduler else Security.temporary()
        address = scheduler or stack.enter_context(_local_cluster(workers, threads, security))
        try:
            client = stack.enter_context(Client(address, security=security, set_as_default=False))
        except (OSError, ValueError) as error:
            raise DataError(f"cannot reach the Dask scheduler at {address}: {error}") from error
        yield client


@contextmanager
def _local_cluster(workers: int, threads: int, security: Security | None) -> Iterator[str]:
    # This also replaces Dask's MALLOC_TRIM_THRESHOLD_, under which every large array is fetched from the system anew.
    variables = dict.fromkeys(_THREAD_VARIABLES, threads)
    with ExitStack() as stack:
        stack.callback(_restore_environment, dict(os.environ))
        # Python frees a killed worker's semaphores by itself, and need not say so.
        os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
        stack.enter_context(dask.config.set({**_QUIET, "distributed.nanny.pre-spawn-environ": variables}))
        with _interrupts_held():
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host=LOOPBACK,
                protocol="tls",
                security=security,
                scheduler_port=0,
                dashboard_address=f"{LOOPBACK}:0",
                scheduler_kwargs={"dashboard": False},
                worker_dashboard_address=f"{LOOPBACK}:0",
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
            stack.callback(_stop, cluster)
        yield cluster.scheduler_address


def _restore_environment(variables: dict[str, str]) -> None:
    """Dask sets its workers' variables in this process too, where they would hold later training to one thread."""
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Delay Ctrl-C. Threads and processes started meanwhile never get it, so that this one alone stops them."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # Starting it lets the signal through again.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _stop(cluster: LocalCluster) -> None:
    """Give the workers a moment, then kill them instead of waiting for their units: what they write is safe."""

    async def close_workers() -> None:
        await asyncio.gather(*(nanny.close(timeout=0.1) for nanny in cluster.workers.values()), return_exceptions=True)

    with _interrupts_held():
        cluster.sync(close_workers)
        cluster.close()


class Backlog(Generic[U]):
    """Hands out units so that a group stays with one worker, until a worker would otherwise be idle."""

    def __init__(self, units: Sequence[U], group: Callable[[U], Hashable] | None) -> None:
        groups: defaultdict[Hashable, deque[U]] = defaultdict(deque)
        for position, unit in enumerate(units):
            groups[group(unit) if group else position].append(unit)
        self._untouched = deque(sorted(groups.values(), key=len, reverse=True))
        self._held: dict[str, deque[U]] = {}
        self.left = len(units)

    def take(self, worker: str) -> U:
        if not self._held.get(worker):
            self._held[worker] = self._untouched.popleft() if self._untouched else self._share()
        self.left -= 1
        return self._held[worker].popleft()

    def _share(self) -> deque[U]:
        """The later half of the longest queue."""
        longest = max(self._held.values(), key=len)
        return deque(reversed([longest.pop() for _ in range((len(longest) + 1) // 2)]))


def distribute(
    client: Client,
    work: Callable[[U, int], R],
    units: Sequence[U],
    group: Callable[[U], Hashable] | None,
    threads: int | None,
) -> Iterator[Outcome[U, R]]:
    """Keep every worker busy. Workers may come and go; without `threads` each uses those it was started with."""
    backlog = Backlog(units, group)
    running: dict[Future, tuple[str, U]] = {}
    finished: SimpleQueue[Future] = SimpleQueue()
    warned = False
    while backlog.left or running:
        workers = _workers(client)
        if not workers and not warned:
            print(f"Waiting for workers to join {client.scheduler.address}", file=sys.stderr, flush=True)
            warned = True
        load = Counter(worker for worker, _ in running.values())
        # A second unit waits at each worker to hide Dask's latency, except near the end, where it would unbalance.
        for depth, worker in product((1, 2), sorted(workers)):
            if load[worker] < depth and backlog.left > (depth - 1) * len(workers):
                unit = backlog.take(worker)
                future = _submit(client, partial(_on_worker, work, unit, threads), worker)
                running[future] = worker, unit
                load[worker] += 1
                future.add_done_callback(finished.put)
        try:
            future = finished.get(timeout=0.5)
        except Empty:
            continue
        yield _outcome(running.pop(future)[1], future)


def _submit(client: Client, call: Callable[[], Any], worker: str) -> Future:
    """The call is unpacked inside the task, where a failed import is an error; in Dask's own hands it is a hang.

    A lambda travels by value, so the scheduler needs none of our code.
    """
    packed = dumps(call)
    key = f"unit-{uuid4().hex}"
    return client.submit(lambda: pickle.loads(packed)(), key=key, workers=[worker], allow_other_workers=True)


def _workers(client: Client) -> set[str]:
    try:
        if client.status != "running":
            raise OSError("the connection is closed")
        return set(client.nthreads())
    except OSError as error:
        raise _lost(error) from error


def _lost(error: Exception) -> DataError:
    return DataError(f"lost the Dask scheduler ({error}); what is done is kept, so run again")


def _outcome(unit: U, future: Future) -> Outcome[U, Any]:
    try:
        return Outcome(unit, *future.result())
    except KilledWorker:
        return Outcome(unit, error="every worker that tried it was killed, perhaps for lack of memory")
    except DataError:
        raise
    except (OSError, CancelledError) as error:
        raise _lost(error) from error
    except Exception as error:
        raise DataError(
            f"the Dask cluster failed ({type(error).__name__}: {error}); what is done is kept. "
            "Workers need the same version of pipeline as this command."
        ) from error
    finally:
        future.release()


def _on_worker(work: Callable[[U, int], R], unit: U, threads: int | None) -> tuple[R | None, str | None]:
    threads = threads or get_worker().state.nthreads
    with _one_unit_at_a_time, threadpool_limits(threads):
        return attempt(work, unit, threads)
