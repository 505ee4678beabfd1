"""Where batches of runs go: to joblib's worker processes, or to a Dask cluster."""

import contextlib
import functools
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

from bidsim.protocol.errors import InputError
from bidsim.studies.sweeps.work import Batch, Optima, Task, work_remotely

_payload = b""  # in a worker process, the study that it was started for


class Pool(NamedTuple):
    submit: Callable[[list[Task], Optima], Future[Batch]]
    width: Callable[[], int]  # how many batches it works on at once
    crash: type[Exception]  # what a batch raises if its process dies


@contextlib.contextmanager
def processes(payload: bytes, jobs: int) -> Iterator[Pool]:
    # Not joblib.Parallel, which wants all tasks up front: ours follow from the results so far.
    from joblib.externals import loky

    limits = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
    executor = loky.ProcessPoolExecutor(
        jobs, initializer=_start, initargs=(payload, os.getpid()), env=dict.fromkeys(limits, "1")
    )
    try:
        yield Pool(functools.partial(executor.submit, _work), lambda: jobs, loky.BrokenProcessPool)
    finally:
        executor.shutdown(kill_workers=True)


def _start(payload: bytes, parent: int) -> None:
    global _payload
    _payload, sys.stdout = payload, sys.stderr
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, and ends its workers

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=follow_parent, daemon=True).start()


def _work(tasks: list[Task], optima: Optima) -> Batch:
    return work_remotely(_payload, tasks, optima)


@contextlib.contextmanager
def cluster(payload: bytes, scheduler: Any) -> Iterator[Pool]:
    """`scheduler` is an address, a cluster or a client. A client is left open."""
    try:
        import distributed
    except ImportError:
        raise InputError('a scheduler needs Dask: pip install ".[dask]" in a clone') from None

    with contextlib.ExitStack() as stack:
        client: Any = scheduler
        if not isinstance(scheduler, distributed.Client):
            try:
                connected = distributed.Client(scheduler, set_as_default=False, timeout="10s")
            except (OSError, ValueError, TypeError) as error:
                raise InputError(f"no Dask scheduler answers at {scheduler}: {error}") from None
            client = stack.enter_context(connected)
        if not client.nthreads():
            warnings.warn("the Dask scheduler has no workers yet; waiting for one", stacklevel=1)
            client.wait_for_workers(1)
        # A task and not scattered data, which would be gone with the workers that held it.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            sent = client.submit(bytes, payload, pure=False)
        executor = client.get_executor(pure=False)
        stack.callback(executor.shutdown, wait=False)  # cancels what is under way

        def submit(tasks: list[Task], optima: Optima) -> Future[Batch]:
            # Bound beforehand, since Dask would search plain arguments for keys of its own.
            work = functools.partial(work_remotely, tasks=tasks, optima=optima)
            future: Future[Batch] = executor.submit(_call, work, sent)
            return future

        yield Pool(submit, lambda: sum(client.nthreads().values()) or 1, distributed.KilledWorker)


def _call(work: Callable[[bytes], Batch], payload: bytes) -> Batch:
    return work(payload)
