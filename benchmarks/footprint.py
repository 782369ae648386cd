"""Time to a first answer, compile time, and peak memory, each in a fresh process. Linux only."""

import ctypes
import gc
import os
import pickle
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from rich.console import Console
from rich.table import Table

from benchmarks import catalogue, kernels, timing
from benchmarks.kernel_peers import optional
from benchmarks.own_models import save
from benchmarks.subjects import Subject, select

_START = (
    "import pickle, sys, time; path, signature, requests = pickle.load(open(sys.argv[1], 'rb'));"
)
_END = ";print([x for x in open('/proc/self/status') if 'VmHWM' in x][0].split()[1])"
_OURS = "import sparsejit; model = sparsejit.load(path, signature); model(requests[0])"
_BUCKETS = (
    "import sparsejit; model = sparsejit.load(path, signature);"
    "times = [(time.perf_counter(), model(x), time.perf_counter()) for x in requests];"
    "print(max(end - start for start, _, end in times))"
)
_THEIRS = (
    "import tensorflow as tf; session = tf.compat.v1.Session(graph=tf.Graph());"
    "scope = session.graph.as_default(); scope.__enter__();"
    "meta = tf.compat.v1.saved_model.load(session, ['serve'], path);"
    "entry = meta.signature_def[signature or 'serving_default'];"
    "session.run([x.name for x in entry.outputs.values()],"
    "{entry.inputs[name].name: x for name, x in requests[0].items()})"
)
_RUNS = 3


def _launch(program: str, job: Path, **environment: str) -> tuple[float, list[float]]:
    """Seconds until the program's last line of output, and the numbers that it printed."""
    command = [
        sys.executable,
        "-u",
        "-c",
        _START + program + _END + ";import os; os._exit(0)",
        str(job),
    ]
    start = time.perf_counter()
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    )
    return time.perf_counter() - start, [float(word) for word in done.stdout.split()]


def _first_answer(program: str, job: Path, **environment: str) -> str:
    runs = [_launch(program, job, **environment) for _ in range(_RUNS)]
    seconds, kibibytes = statistics.median(t for t, _ in runs), max(x[-1] for _, x in runs)
    return f"{seconds:.2f} s, {kibibytes / 1024:.0f} MiB"


def _job(subject: Subject, scratch: Path) -> Path:
    requests = subject.requests(subject.batches)
    (job := scratch / "job").write_bytes(
        pickle.dumps((str(subject.path), subject.signature, requests))
    )
    return job


def _start_up(subject: Subject, scratch: Path) -> list[str]:
    job = _job(subject, scratch)
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(scratch / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    _launch(_OURS, job, **cache)
    try:
        theirs = _first_answer(_THEIRS, job)
    except subprocess.CalledProcessError:
        theirs = "not run"
    slowest = f"{_launch(_BUCKETS, job)[1][0]:.2f} s"
    return [
        subject.name,
        slowest,
        _first_answer(_OURS, job),
        _first_answer(_OURS, job, **cache),
        theirs,
    ]


def _large_table(tf: Any, scratch: Path) -> str:
    rows, width = 1 << 23, 64
    table = tf.Variable(tf.ones((rows, width)))
    spec = tf.TensorSpec([None], tf.int64)
    path = save(
        tf, scratch / "large", lambda ids: {"rows": tf.gather(table, ids)}, [spec], table=table
    )
    job = _job(Subject("", path, lambda _, batch: {"ids": np.arange(batch) * 997}), scratch)
    peak = _launch(_OURS, job)[1][0] * 1024
    return f"A 2 GiB table takes {peak / (rows * width * 4):.2f}x its size, up to the first answer."


def _kibibytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


def resident_mebibytes() -> float:
    """Of this process, once the allocator has given back what is free."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return _kibibytes("VmRSS") / 1024


def _cost(
    contenders: Callable[[int], Iterator[timing.Contender]], size: int
) -> tuple[float, float]:
    """Seconds, and the MiB by which one call raises the peak, for our form of a kernel."""
    with jax.enable_x64(True):
        ours = next(contenders(size))
        held = ours.run()  # XLA frees a result late, which would hide the size of the next
        time.sleep(0.2)
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _kibibytes("VmRSS")
        held = held, ours.run()
        memory = (_kibibytes("VmHWM") - before) / 1024
        del held
        return timing.measure("", [ours]).timings[0].median, memory


def _scaling() -> Table:
    table = Table("Kernel", "ms", "At 10x the size", "Extra MiB", "At 10x the size")
    for name, size, contenders, _ in kernels.WORK:
        (seconds, memory), (later, more) = _cost(contenders, size), _cost(contenders, 10 * size)
        times = f"{1000 * seconds:.3g}", f"{1000 * later:.3g}"
        table.add_row(name.format(size), *times, f"{memory:.0f}", f"{more:.0f}")
    return table


def run(scratch: Path, recorded: Sequence[Path], only: str) -> None:
    tf = optional("tensorflow")
    table = Table("Model", "Slowest bucket", "First answer", "With a warm cache", "TensorFlow")
    for subject in catalogue.subjects(scratch, recorded, only, ["hashed_features"]):
        if subject.path.is_dir():
            table.add_row(*_start_up(subject, scratch))
    if table.rows:
        Console(width=120).print(table)
    if select(["scaling"], only):
        Console(width=120).print(_scaling())
    if tf and select(["large_table"], only):
        print(_large_table(tf, scratch))
