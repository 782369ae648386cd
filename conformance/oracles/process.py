"""Starting the oracles' workers, asking them, and starting them again when they die."""

import importlib.util
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self

from sparsejit.conformance.compare.answers import Answer
from sparsejit.conformance.oracles.subjects import Subject
from sparsejit.converter.ir import Array

DEFAULT_TIMEOUT = 120.0  # seconds
_START_TIMEOUT = 300.0
_LOG_SHOWN = 300  # characters


class Oracles:
    """A worker starts when it is first needed, and serves until `close`. Use it from one thread.

    `timeout` is how many seconds loading a model and running one request may take.
    """

    def __init__(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.timeout = timeout
        self.versions: dict[str, str] = {}  # of the oracles that have started
        self._workers: dict[str, _Worker] = {}
        self._broken: dict[str, str] = {}

    def run(self, subject: Subject, feeds: Mapping[str, Array], fetches: Sequence[str]) -> Answer:
        """The fetched tensors under their names. Strings go in and out as `bytes` objects."""
        return self._ask(subject, "run", feeds, fetches)

    def trace(self, subject: Subject, feeds: Mapping[str, Array], nodes: Sequence[str]) -> Answer:
        """Run these nodes, and give each result that is a plain tensor as `node:index`.

        A node inside a TensorFlow function is `call_node/inner_node`. Unknown names are left out.
        """
        return self._ask(subject, "trace", feeds, nodes)

    def why_unavailable(self, oracle: str) -> str:
        """Empty if "tensorflow" or "onnxruntime" is installed and has not failed to start."""
        if oracle not in self._workers and importlib.util.find_spec(oracle) is None:
            return f"{oracle} is not installed (pip install 'sparsejit[conformance]')"
        return self._broken.get(oracle, "")

    def start(self, oracle: str) -> None:
        """Let an oracle import its library while this process does other work."""
        if oracle not in self._workers and not self.why_unavailable(oracle):
            self._workers[oracle] = _Worker(oracle)

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _ask(
        self, subject: Subject, method: str, feeds: Mapping[str, Array], names: Sequence[str]
    ) -> Answer:
        oracle = subject.oracle
        if reason := self.why_unavailable(oracle):
            return Answer("unavailable", message=reason)
        self.start(oracle)
        worker = self._workers.pop(oracle)  # put back only if it is left with nothing unsaid
        try:
            self.versions[oracle] = worker.version = worker.version or worker.reply(_START_TIMEOUT)
            answer: Answer = worker.reply(self.timeout, (subject, method, dict(feeds), list(names)))
        except _Lost as lost:
            worker.stop()
            if worker.version:
                return Answer("crashed", message=f"{oracle} {lost}")
            self._broken[oracle] = f"{oracle} did not start: it {lost}"
            return Answer("unavailable", message=self._broken[oracle])
        self._workers[oracle] = worker
        return answer


class _Lost(Exception):
    """The worker died or hangs."""


class _Worker:
    def __init__(self, oracle: str) -> None:
        self.version = ""
        self._pipe, far_end = multiprocessing.Pipe()
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115  (closed by `stop`)
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "CUDA_VISIBLE_DEVICES": "",  # the CPU kernels are the reference, and JAX has the GPU
            "TF_CPP_MIN_LOG_LEVEL": "3",
            # Some CPUs turn oneDNN on, and its kernels misshape the convolution of an empty batch.
            "TF_ENABLE_ONEDNN_OPTS": "0",
        }
        module = f"{__package__}.worker"
        with far_end:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, oracle, str(far_end.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=environment,
                pass_fds=[far_end.fileno()],
            )
        self.stop = weakref.finalize(self, _stop, self.process, self._pipe, self._log)

    def reply(self, timeout: float, question: Any = None) -> Any:
        try:
            if question is not None:
                self._log.truncate(0)
                self._pipe.send(question)
            if not self._pipe.poll(timeout):
                raise _Lost(f"gave no answer in {timeout:g} s")
            return self._pipe.recv()
        except (EOFError, OSError):
            raise _Lost(self._last_words()) from None

    def _last_words(self) -> str:
        code = self.process.wait()
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        # A failed check is followed by a stack trace, and a Python error is preceded by one.
        last = next((line for line in lines if "Check failed" in line), "".join(lines[-1:]))
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return f"died ({cause}){': ' * bool(last)}{last[-_LOG_SHOWN:]}"


def _stop(process: subprocess.Popen[bytes], *files: Any) -> None:
    process.kill()
    process.wait()
    for file in files:
        file.close()
