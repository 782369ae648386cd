"""Running a compiler in a process of its own, with no network, and outliving its aborts."""

import multiprocessing
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tests.accelerators import targets
from tests.accelerators.cases import Case, Outcome
from tests.accelerators.targets import Target, Unavailable

_PATIENCE = 900  # seconds for one job
_TELLING_LINES = 6


class Worker:
    """It is started when it is first asked, and again after it has died."""

    def __init__(
        self, target: Target, packages: Path, module: str = "tests.accelerators.worker"
    ) -> None:
        self._command = [*targets.without_network(), sys.executable, "-m", module, target.name]
        self._environment = target.environment(packages)
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, *job: Any) -> Any:
        """The answer, or an Outcome that says how the process ended."""
        if self._process is None:
            self._start()
        self._connection.send(job)
        return self._receive()

    def _start(self) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        with theirs:
            self._process = subprocess.Popen(
                [*self._command, str(theirs.fileno())],
                cwd=targets.ROOT,
                env=self._environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
            )
        if isinstance(greeting := self._receive(), Outcome):
            raise Unavailable(f"its compiler does not start: {greeting.message}")

    def _receive(self) -> Any:
        assert self._process is not None
        try:
            if self._connection.poll(_PATIENCE):
                answer = self._connection.recv()
                self._log.truncate(0)
                return answer
            cause = f"there was no answer in {_PATIENCE} s"
        except (EOFError, ConnectionError):
            status = self._process.wait()
            how = signal.Signals(-status).name if status < 0 else f"status {status}"
            cause = f"the process ended with {how}"
        self._log.seek(0)
        said = [line for line in self._log.read().splitlines() if not line.startswith("    @")]
        self.close()
        return Outcome("failed", "\n".join([cause, *said[-_TELLING_LINES:]]))

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._connection.close()
            self._log.close()
            self._process = None


def outcomes(
    attempt: Callable[[Sequence[Case]], Outcome], group: Sequence[Case]
) -> Iterator[tuple[Case, Outcome]]:
    """A group that does not pass is halved, until the cases at fault stand alone."""
    outcome = attempt(group)
    if outcome.status == "passed" or len(group) == 1:
        yield from ((case, outcome) for case in group)
        return
    middle = len(group) // 2
    parts = [*outcomes(attempt, group[:middle]), *outcomes(attempt, group[middle:])]
    if outcome.status == "failed" and all(own.status == "passed" for _, own in parts):
        names = ", ".join(case.name for case in group)
        parts[0] = group[0], Outcome("failed", f"only in one program of {names}: {outcome.message}")
    yield from parts
