"""Evaluating a sweep's points on a Dask cluster."""

import logging
import signal
import sys
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from tempfile import TemporaryDirectory

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker, LocalCluster, as_completed

from systolica_hdl.errors import SystolicaError

from ..runtime.interrupts import deferring_signals
from .points import Point, Row, Workload, code_digest, evaluate

_RESUME = "finished points are kept, and the same command resumes"


def evaluate_all(
    points: Sequence[Point], scheduler: str | None, workers: int | None
) -> Generator[tuple[Point, Row], None, None]:
    """Each point with its figures or its error, as it finishes."""
    with _client(scheduler, min(workers or CPU_COUNT, len(points))) as client:
        # A task, unlike scattered data, can be made again when the worker that holds it dies.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            held = {
                workload: client.submit(_identity, workload, pure=False)
                for workload in dict.fromkeys(point.workload for point in points)
            }

        def submit(point: Point) -> Future:
            arguments = held[point.workload], point.config, point.batch, code_digest()
            return client.submit(evaluate, *arguments, pure=False)

        futures = {submit(point): point for point in points}
        to_retry = []
        for future in as_completed(futures, loop=client.loop):
            if future.status == "error" and isinstance(future.exception(), KilledWorker):
                to_retry.append(futures[future])
            else:
                yield futures[future], _outcome(future)
        # Dask fails every task that a dying worker held. Retried alone, only the cause fails again.
        for point in to_retry:
            yield point, _outcome(submit(point))


def _identity(workload: Workload) -> Workload:
    return workload


def _outcome(future: Future) -> Row:
    try:
        return future.result()
    except KilledWorker:
        return {"error": "its workers died, perhaps for want of memory"}
    except Exception as error:
        if future.status != "error":
            raise SystolicaError(f"the scheduler was lost; {_RESUME}") from error
        return {"error": f"{type(error).__name__}: {error}"}


@contextmanager
def _client(scheduler: str | None, workers: int) -> Iterator[Client]:
    with ExitStack() as stack:
        address = scheduler or stack.enter_context(_local_cluster(workers))
        try:
            client = stack.enter_context(Client(address, set_as_default=False))
        except (OSError, ValueError) as error:
            raise SystolicaError(
                f"cannot reach a Dask scheduler at {scheduler} ({error}); "
                "give the address that `dask scheduler` prints"
            ) from error
        yield client


@contextmanager
def _local_cluster(workers: int) -> Iterator[LocalCluster]:
    with ExitStack() as stack:
        # A worker that is stopped in the middle of a point leaves its files, so they all go here.
        scratch = stack.enter_context(TemporaryDirectory(prefix="systolica-"))
        stack.enter_context(dask.config.set({"temporary-directory": scratch}))
        # An estimate holds the GIL, so a worker has one thread. Everything listens on loopback,
        # including the status server that a scheduler starts even with no dashboard.
        with deferring_signals(), _terminal_signals_blocked():
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.CRITICAL,
                env={"TMPDIR": scratch},
            )
            stack.enter_context(cluster)
        yield cluster


@contextmanager
def _terminal_signals_blocked() -> Iterator[None]:
    """Processes that start in this block ignore Ctrl-C and a closed terminal.

    A terminal signals every process of a job, and each worker would print a traceback. With the
    signals blocked, the workers end when the cluster closes.
    """
    if sys.platform == "win32":  # it has no signal masks
        yield
        return
    from_terminal = {signal.SIGINT, signal.SIGHUP}
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, from_terminal)
    try:
        resource_tracker.ensure_running()  # starting it unblocks SIGINT, so get that over with
        signal.pthread_sigmask(signal.SIG_BLOCK, from_terminal)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
