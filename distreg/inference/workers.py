"""Share jobs between this process and some others.

The workers are loky's. They need no ``if __name__ == "__main__"`` guard, serve later fits too, and
end when they have been idle for a while. They only ever save time: whatever they cannot do, or are
not yet ready to do, is done here.
"""

import contextlib
import functools
import math
import multiprocessing
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any

import cloudpickle
import loky
from tqdm import tqdm

from distreg.memory import capacity

# Seconds: long enough for a user to read one fit and type the next, and for a worker to answer.
_IDLE_LIFE, _ANSWER = 300, 0.02
# A worker's job is held as bytes on both sides, and as objects. All that may take half the memory.
_COPIES, _SHARE_OF_MEMORY = 3, 0.5
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")

type Task = Callable[[Any, Callable[[], Any]], Any]


def usable_cores(limit: int | None) -> int:
    """Return the user's limit or else all cores; but one within a worker, as of joblib or Dask."""
    process = multiprocessing.current_process()
    if process.daemon:  # It may have no children.
        return 1
    in_front = threading.current_thread() is threading.main_thread()
    return limit or (loky.cpu_count() if in_front and process.name == "MainProcess" else 1)


class _Pool:
    """Some workers, and when one of them last answered."""

    def __init__(self, workers: int) -> None:
        self.executor = loky.ProcessPoolExecutor(workers, timeout=_IDLE_LIFE, env=_ONE_THREAD)
        self._answered = -math.inf

    def submit(self, pickled: bytes) -> Future[Any]:
        future: Future[Any] = self.executor.submit(_run_pickled, pickled)
        future.add_done_callback(self._note_answer)
        return future

    def _note_answer(self, future: Future[Any]) -> None:
        self._answered = -math.inf if future.exception() else time.monotonic()

    @property
    def awake(self) -> bool:
        """Whether a worker is known to be running, so that there is no need to await an answer.

        That matters because a worker collects its garbage after a job, and is then slow to answer.
        """
        return time.monotonic() - self._answered < _IDLE_LIFE / 2


_pool = functools.cache(_Pool)


def _run_pickled(pickled: bytes) -> list[Any]:
    task, jobs = cloudpickle.loads(pickled)
    return [task(job, lambda: None) for job in jobs]


def start_workers(count: int) -> Future[Any]:
    """Start so many workers, unless they are running. The result is done once one is ready."""
    ready = Future[Any]()
    if count:
        try:
            # Even to do nothing it must import distreg, which takes some seconds.
            answer = _pool(count).submit(cloudpickle.dumps((None, [])))
            if not _pool(count).awake:
                return answer
            ready.set_result([])
        except (OSError, RuntimeError):  # No process may be started here, or one was killed.
            _pool.cache_clear()
    return ready


def _send(task: Task, jobs: Sequence[Any], workers: int) -> Future[Any] | None:
    """Give some jobs to a worker, unless they are too large or, as a user's family may, refuse."""
    with contextlib.suppress(Exception):
        pickled = cloudpickle.dumps((task, jobs))
        if _COPIES * workers * len(pickled) < _SHARE_OF_MEMORY * capacity():
            return _pool(workers).submit(pickled)
    return None


def share_out(task: Task, jobs: Sequence[Any], cores: int, bar: tqdm, steps: int) -> list[Any]:
    """Return ``task(job, tick)`` for each job. A task calls `tick` at each of its `steps`."""
    results, waiting = dict[int, Any](), list(range(len(jobs)))
    sent: list[tuple[list[int], Future[Any]]] = []
    ready, done, start = start_workers(cores - 1), 0, bar.n

    def tick() -> None:
        nonlocal done
        done += 1
        bar.update(start + done // (len(results) + len(waiting)) - bar.n)

    try:
        while waiting:
            if cores > 1 and not sent and wait([ready], _ANSWER).done:
                for some in filter(None, [waiting[k::cores] for k in range(1, cores)]):
                    if future := _send(task, [jobs[at] for at in some], cores - 1):
                        sent.append((some, future))
                        waiting = [at for at in waiting if at not in some]
            results[waiting[0]] = task(jobs[waiting[0]], tick)
            del waiting[0]
        for some, future in sent:
            # If the error was the job's own, it comes again here, with its traceback.
            again = (task(jobs[at], lambda: None) for at in some)
            results |= zip(some, again if future.exception() else future.result(), strict=True)
    except BaseException:
        if sent:  # as on Ctrl-C, after which they would work on for nothing
            _pool(cores - 1).executor.shutdown(kill_workers=True)
            _pool.cache_clear()
        raise
    return [results[at] for at in range(len(jobs))]
