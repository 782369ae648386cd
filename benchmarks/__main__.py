"""`python -m benchmarks`: kernels, whole models, traffic, files, start-up, memory, then serving."""

import tempfile
from pathlib import Path
from typing import Annotated, Literal

import jax
import typer

from benchmarks import (
    catalogue,
    chart,
    columns,
    footprint,
    kernels,
    models,
    scoring,
    serving,
    sweep,
    timing,
    traffic,
)

Part = Literal[
    "kernels", "models", "columns", "traffic", "scoring", "footprint", "serving", "sweep"
]


def main(
    recorded: Annotated[
        list[Path] | None, typer.Option("--models", help="Also the recordings here. Repeatable.")
    ] = None,
    part: Annotated[
        Part | None, typer.Option(help="Run only this part. The sweep runs only so.")
    ] = None,
    only: Annotated[str, typer.Option(help="Names, or parts of names, between commas.")] = "",
    batches: Annotated[
        str,
        typer.Option(help="Batch sizes for whole models, between commas, in place of their own."),
    ] = "",
    measure: Annotated[
        str, typer.Option(help="What to measure in traffic, between commas.")
    ] = ",".join(traffic.MEASURES),
    seed: Annotated[int, typer.Option(help="Of the sweep's shapes and attributes.")] = 0,
    json: Annotated[Path | None, typer.Option(help="Also write the timings here.")] = None,
    svg: Annotated[Path | None, typer.Option(help="Also draw the speed-ups here.")] = None,
) -> None:
    """Time sparsejit, on JAX's default device, against whichever peers are installed."""
    measures, recorded = measure.split(","), recorded or []
    if not set(measures) <= traffic.MEASURES.keys():
        choices = ", ".join(traffic.MEASURES)
        raise typer.BadParameter(f"choose among {choices}", param_hint="--measure")
    sizes = [int(size) if size.isdecimal() else 0 for size in batches.split(",") if size]
    if not all(sizes):
        raise typer.BadParameter("give positive whole numbers", param_hint="--batches")
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    results = kernels.run(only=only) if part in (None, "kernels") else []
    if part == "sweep":
        results = sweep.run(only, seed)
        if json:
            timing.write_json(results, json)
        return
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if part in (None, "models"):
            for subject in catalogue.subjects(scratch, recorded, only):
                results += models.run(subject, scratch, sizes)
        if results:
            timing.print_table(results)
        if json:
            timing.write_json(results, json)
        if svg:
            chart.draw(results, svg)
        if part in (None, "columns"):
            traffic.print_table([columns.run()])
        if part in (None, "traffic"):
            for subject in catalogue.subjects(scratch, recorded, only, traffic.USUAL_MODELS):
                traffic.print_table(traffic.run(subject, scratch, measures))
        if part in (None, "scoring"):
            traffic.print_table(scoring.run(scratch, recorded, only))
        if part in (None, "footprint"):
            footprint.run(scratch, recorded, only)
        if part in (None, "serving"):
            for subject in catalogue.subjects(scratch, recorded, only or serving.USUAL_MODELS):
                serving.run(subject)


if __name__ == "__main__":  # a worker process may import this module
    typer.run(main)
