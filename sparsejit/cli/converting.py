"""`sparsejit convert`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich import filesize

import sparsejit
from sparsejit.cli import options
from sparsejit.cli.profiling import first_request
from sparsejit.scoring import formats

_ROWS_COMPARED = 1024


def convert(
    model: options.ModelPath,
    out: Annotated[
        str, typer.Option("--out", "-o", metavar="FILE", help="A name ending in .sjit or .onnx.")
    ],
    signature: options.Signature = None,
    outputs: options.Outputs = None,
    tables: Annotated[
        Literal["int8", "float16", "bfloat16"] | None,
        typer.Option(help="Store embedding tables so, and say how far the outputs moved."),
    ] = None,
    inputs: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A request, or rows, on which to measure --tables."),
    ] = None,
    plugin: options.Plugins = None,
) -> None:
    """Write a model as one .sjit file that stands alone, or as ONNX."""
    if Path(out).suffix.lower() not in (".sjit", ".onnx"):
        raise typer.BadParameter(f"{out} must end in .sjit or .onnx", param_hint="-o")
    if inputs and not tables:
        raise typer.BadParameter("it only goes with --tables", param_hint="--inputs")
    loaded = sparsejit.load(model, signature, options.output_names(outputs))
    example = None
    if inputs:
        from sparsejit.scoring.sources import Source

        with Source(inputs, formats.input_format(inputs), formats.TextOptions()) as source:
            document = source.document if source.format == formats.InputFormat.JSON else None
            example = first_request(loaded, source, document, _ROWS_COMPARED)
    report = loaded.save(out, tables=tables, example=example)
    size = f" ({filesize.decimal(Path(out).stat().st_size)})" if Path(out).is_file() else ""
    print(f"wrote {out}{size}", file=sys.stderr)
    if report:
        print(report, file=sys.stderr)
