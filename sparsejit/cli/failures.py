"""From whatever goes wrong in a command to one message and an exit status."""

import contextlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any

import typer
from typer.core import TyperGroup

from sparsejit.converter.errors import Error

BAD_INPUT = 2
# 128 plus the signal's number, as shells report them.
INTERRUPTED, CLOSED_PIPE, TERMINATED = 130, 141, 143


class Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        if "--debug" in args[:end]:
            args = ["--debug", *(arg for arg in args[:end] if arg != "--debug"), *args[end:]]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            with _unwinding_on_sigterm():
                try:
                    return super().invoke(ctx)
                finally:
                    sys.stdout.flush()  # so that a closed pipe or a full disk shows here
        except BrokenPipeError:
            _discard_stdout()
            raise typer.Exit(CLOSED_PIPE) from None
        except (Exception, KeyboardInterrupt) as error:
            if isinstance(error, typer.Exit | typer.Abort) or hasattr(error, "format_message"):
                raise  # a status or a usage error, which typer reports
            interrupted = isinstance(error, KeyboardInterrupt)
            if ctx.params["debug"]:
                traceback.print_exc()
            else:
                print(f"sparsejit: {_describe(error)}", file=sys.stderr)
            if isinstance(error, OSError):
                _discard_stdout()
            raise typer.Exit(INTERRUPTED if interrupted else BAD_INPUT) from None


def _describe(error: BaseException) -> str:
    match error:
        case KeyboardInterrupt():
            return "interrupted"
        case Error():
            return f"error: {error}"
        case OSError(filename=None):
            return f"error: {error.strerror or error}"
        case OSError():
            return f"error: {error.filename}: {error.strerror}"
        case MemoryError():
            return "error: out of memory"
    return f"internal error: {type(error).__name__}: {error} (--debug shows the traceback)"


def _discard_stdout() -> None:
    """Python flushes stdout once more as it exits, and would print the same failure."""
    with contextlib.suppress(OSError, ValueError):
        if sys.stdout is sys.__stdout__:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


@contextlib.contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Exit by an exception, so that a half-written file is removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(TERMINATED))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
