"""The one thread that sees to background orders, and the worker process that it hands them to."""

import atexit
import contextlib
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator

from jax_kernels.runtime.compiling.worker import Worker
from jax_kernels.runtime.staging.settings import undebugged
from sparsejit.converter.errors import Error

# A worker's memory is given back when it has been idle, or has filled JAX's caches.
_IDLE_SECONDS, _MOST_COMPILATIONS = 30.0, 32


class Background:
    def __init__(self) -> None:
        self._busy = threading.Lock()
        self.stopped = False
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._worker: Worker | None = None
        self._pid = os.getpid()
        threading.Thread(target=self._run, name="sparsejit-compiler", daemon=True).start()
        atexit.register(self._stop)

    def submit(self, job: Callable[[], None]) -> None:
        """A job must not raise."""
        self._jobs.put(job)

    @contextlib.contextmanager
    def before_exit(self) -> Iterator[None]:
        """For a job's calls into XLA, which must not be under way as the interpreter shuts down."""
        with self._busy:
            if self.stopped:
                raise Error("the process is exiting")
            yield

    def worker(self) -> Worker:
        """For a job to use."""
        worker = self._worker
        if worker and (
            worker.process.poll() is not None or worker.compilations >= _MOST_COMPILATIONS
        ):
            self._dismiss_worker()
        with self.before_exit():
            self._worker = self._worker or Worker()
            return self._worker

    def _run(self) -> None:
        with undebugged():
            while True:
                try:
                    self._jobs.get(timeout=_IDLE_SECONDS if self._worker else None)()
                except queue.Empty:
                    self._dismiss_worker()

    def _dismiss_worker(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.stop()

    def _stop(self) -> None:
        if os.getpid() == self._pid:
            self.stopped = True
            with self._busy:
                if worker := self._worker:
                    worker.process.kill()
                    worker.process.wait()


_making = threading.Lock()
_made = functools.cache(Background)


def background() -> Background:
    with _making:
        return _made()
