"""`sparsejit run`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import sparsejit
from sparsejit.cli import options


def run(
    model: options.ModelPath,
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A TF Serving predict request.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="FILE")] = None,
    signature: options.Signature = None,
    outputs: options.Outputs = None,
    device: options.Device = None,
) -> None:
    """Run a model on a request."""
    from converter import serving
    from converter.atomic import atomic_path

    request = serving.read_request(source)
    loaded = sparsejit.load(
        model, signature or request.signature, options.output_names(outputs), device
    )
    text = json.dumps({"outputs": serving.json_columns(loaded(request.inputs(loaded.inputs)))})
    if out is None:
        print(text)
    else:
        with atomic_path(out) as staged:
            staged.write_text(text + "\n")
