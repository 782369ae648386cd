"""`sparsejit run`."""

import contextlib
import itertools
import os
from collections.abc import Generator
from pathlib import Path
from typing import Annotated, Any

import typer

from sparsejit.cli import options
from sparsejit.converter import remote
from sparsejit.scoring import formats, inputs
from sparsejit.scoring.formats import InputFormat, OutputFormat, TextOptions


def run(
    model: options.ModelPath,
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="A TF Serving predict request (.json), or rows: .parquet, .arrow, .csv, .jsonl, "
            ".tfrecord or .npz. Each may be a URL, a folder or a pattern; - is the standard input.",
        ),
    ],
    out: Annotated[
        str,
        typer.Option(
            "--out",
            "-o",
            metavar="FILE",
            help="A .json, .jsonl, .csv, .parquet, .arrow or .npz file.",
            show_default=False,
        ),
    ] = "-",
    keep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="Copy a column to the output. Repeat it, or use commas."
        ),
    ] = None,
    bad_rows: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Set bad rows aside here, with why, and score the rest."),
    ] = None,
    signature: options.Signature = None,
    outputs: options.Outputs = None,
    device: options.Device = None,
    batch_size: Annotated[
        int, typer.Option(min=1, metavar="ROWS", help="How many rows of a file run at once.")
    ] = formats.BATCH_SIZE,
    format: Annotated[
        OutputFormat | None, typer.Option(help="The output's format, if its name does not tell.")
    ] = None,
    input_format: Annotated[
        InputFormat | None, typer.Option(help="The input's format, if its name does not tell.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The text's encoding, if not Unicode.")
    ] = None,
    decimal: Annotated[
        str | None, typer.Option(metavar=".|,", help="CSV: the decimal mark, if it is in doubt.")
    ] = None,
    list_separator: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="CSV: what divides the values of a list, as in a|b."),
    ] = None,
    plugin: options.Plugins = None,
) -> None:
    """Run a model on a request, or on every row of some files."""
    if decimal not in (None, ".", ","):
        raise typer.BadParameter("it must be . or ,", param_hint="--decimal")
    mark: Any = decimal
    names, kept = options.output_names(outputs), options.listed_names(keep, "column", "--keep")
    files = inputs.expand(sources)
    _refuse_overwriting(out, [model, *files], "-o")
    if bad_rows:
        _refuse_overwriting(bad_rows, [model, *files, out], "--bad-rows")
    kinds = [input_format or formats.input_format(file) for file in files]
    format = format or formats.output_format(out, kinds[0])
    bad_format = formats.output_format(bad_rows) if bad_rows else format
    if bad_rows and bad_format == OutputFormat.NPZ:
        raise typer.BadParameter(".npz cannot hold them", param_hint="--bad-rows")

    from jax_kernels.runtime import Options
    from sparsejit.cli.progress import Progress
    from sparsejit.model import Model
    from sparsejit.pickling import Source as ModelSource
    from sparsejit.scoring.files import Job
    from sparsejit.scoring.sources import Source
    from sparsejit.scoring.writers import Sink

    def opened() -> Generator[Source, None, None]:
        for file, kind in zip(files, kinds, strict=True):
            with Source(file, kind, TextOptions(encoding, mark, list_separator)) as source:
                yield source

    with contextlib.ExitStack() as stack:
        progress = stack.enter_context(Progress(bad_rows))
        rest = stack.enter_context(contextlib.closing(opened()))
        first = next(rest)
        if first.format == InputFormat.JSON:
            document = first.document
            signature = signature or document.signature
        sink = Sink(out, format, stack)
        aside = Sink(bad_rows, bad_format, stack) if bad_rows else None
        if not sink.is_shown:
            progress.show()
        loaded = Model(ModelSource(model, signature, names).read(), Options(device, thrifty=True))
        job = Job(loaded, sink, batch_size, progress.note, progress.advance, kept or (), aside)
        job.run(itertools.chain([first], rest), len(files))


def _refuse_overwriting(target: str, others: list[str], flag: str) -> None:
    path = Path(remote.plain(target))
    if (target == "-" and flag == "-o") or (path.exists() and not path.is_file()):
        return
    for other in others:
        is_link = path.is_file() and os.path.exists(other) and path.samefile(other)
        if is_link or remote.absolute(other) == remote.absolute(target):
            message = f"it would overwrite {target}, which is being read or written"
            raise typer.BadParameter(message, param_hint=flag)
