"""`python -m benchmarks`: the kernels, then whole models, then start-up and memory."""

import tempfile
from pathlib import Path
from typing import Annotated, Literal

import jax
import typer

from benchmarks import chart, footprint, kernels, models, timing
from sparsejit.conformance.compare.recordings import find_recordings

Part = Literal["kernels", "models", "footprint"]


def main(
    recorded: Annotated[
        Path | None, typer.Option("--models", help="Also time the recordings here.")
    ] = None,
    part: Annotated[Part | None, typer.Option(help="Run only this part.")] = None,
    only: Annotated[str, typer.Option(help="Run only work whose name contains this.")] = "",
    json: Annotated[Path | None, typer.Option(help="Also write the timings here.")] = None,
    svg: Annotated[Path | None, typer.Option(help="Also draw the speed-ups here.")] = None,
) -> None:
    """Time sparsejit, on JAX's default device, against whichever peers are installed."""
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    results = kernels.run(only=only) if part in (None, "kernels") else []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for subject in models.subjects(scratch, recorded, only) if part in (None, "models") else ():
            results += models.run(subject, scratch)
        if results:
            timing.print_table(results)
        if part in (None, "footprint"):
            footprint.run(scratch, find_recordings(recorded) if recorded else [], only)
    if json:
        timing.write_json(results, json)
    if svg:
        chart.draw(results, svg)


typer.run(main)
