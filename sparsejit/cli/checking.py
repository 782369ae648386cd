"""`sparsejit check` and `sparsejit conformance`."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparsejit.cli import options
from sparsejit.converter.atomic import atomic_path
from sparsejit.converter.errors import Error

if TYPE_CHECKING:
    from sparsejit.conformance.reports.model_report import Report
    from sparsejit.conformance.reports.summary import Run
    from sparsejit.conformance.suites.table import Context

_MISMATCH = 1
_LOG_EVERY = 10  # seconds between lines of progress, where stderr is not a terminal

Seed = Annotated[int, typer.Option(min=0, metavar="N", help="The seed of all that is made up.")]


def _bound_option(what: str) -> typer.models.OptionInfo:
    help = f"The {what} tolerance of all floats, or with float32=X of one type. May be repeated."
    option: typer.models.OptionInfo = typer.Option(metavar="[TYPE=]X", help=help)
    return option


def check(
    model: options.ModelPath,
    inputs: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A TF Serving predict request. Else some are made up."),
    ] = None,
    signature: options.Signature = None,
    outputs: options.Outputs = None,
    device: options.Device = None,
    rtol: Annotated[list[str] | None, _bound_option("relative")] = None,
    atol: Annotated[list[str] | None, _bound_option("absolute")] = None,
    seed: Seed = 0,
    record: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Save the oracle's answers, for `conformance --models`."),
    ] = None,
    plugin: options.Plugins = None,
) -> None:
    """Compare one model with TensorFlow and onnxruntime."""
    from sparsejit.conformance.checking import check_model
    from sparsejit.conformance.compare.comparison import Rules, tolerances

    rules = Rules(tolerances(_bounds("--rtol", rtol), _bounds("--atol", atol)))
    with _progress() as show:
        report = check_model(
            model,
            inputs,
            signature=signature,
            outputs=options.output_names(outputs),
            device=device,
            rules=rules,
            seed=seed,
            record=record,
            progress=show,
        )
    _conclude(report)


def _bounds(flag: str, given: list[str] | None) -> dict[str, float]:
    from sparsejit.conformance.compare.comparison import DEFAULT_TOLERANCES

    bounds: dict[str, float] = {}
    for text in sorted(given or (), key=lambda text: "=" in text):  # a named type has the last word
        dtype, _, number = text.rpartition("=")
        try:
            bounds |= dict.fromkeys([dtype] if dtype else DEFAULT_TOLERANCES, float(number))
        except ValueError:
            raise typer.BadParameter(f"{number!r} is not a number", param_hint=flag) from None
    return bounds


def conformance(
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="SUITES", help="Such as ops,programs,onnx,models. By default all."),
    ] = None,
    models: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Recordings, for the suite `models`.")
    ] = None,
    replay: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Run only this saved failure or recording.")
    ] = None,
    match: Annotated[
        str, typer.Option(metavar="TEXT", help="Run only the cases with this in their name.")
    ] = "",
    cases: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="How many cases of each suite but `models`."),
    ] = None,
    seed: Seed = 0,
    device: options.Device = None,
    failures: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to save generated cases that fail.")
    ] = Path("conformance-failures"),
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JSON.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an HTML page.")] = None,
    plugin: options.Plugins = None,
) -> None:
    """Run the conformance suites."""
    from jax_kernels.runtime.devices.placement import find_device
    from sparsejit.conformance.oracles import Oracles
    from sparsejit.conformance.reports import for_ci, page
    from sparsejit.conformance.suites.table import SUITES, Context

    if replay and (only or models):
        raise typer.BadParameter("it cannot go with --only or --models", param_hint="--replay")
    named = ["models"] if replay else [x.strip() for group in only or () for x in group.split(",")]
    if named and models and "models" not in named:
        raise typer.BadParameter("--only leaves out the suite 'models'", param_hint="--models")
    suites = [*dict.fromkeys(named)] or [name for name in SUITES if models or name != "models"]
    writers = [(json, for_ci.as_json), (junit, for_ci.as_junit), (html, page.as_html)]
    with contextlib.ExitStack() as files:
        # Staged now, so that a bad path is found before the run and not after it.
        staged = [
            (files.enter_context(atomic_path(path)), write) for path, write in writers if path
        ]
        with Oracles() as oracles:
            found = find_device(device)
            run = _run(
                suites, Context(oracles, found, seed, cases, match, replay or models, failures)
            )
        for path, write in staged:
            path.write_text(write(run), encoding="utf-8")
    _conclude(run)


def _run(suites: list[str], context: "Context") -> "Run":
    import jax
    import jaxlib

    from sparsejit.conformance.reports.summary import Run
    from sparsejit.conformance.suites.table import cases_of, run_cases

    start, results, failed = time.monotonic(), [], 0
    with _progress() as show:
        show("listing the cases")
        listed = {suite: cases_of(suite, context) for suite in suites}
        if not any(listed.values()):
            raise Error(f"no case of {', '.join(suites)} has {context.match!r} in its name")
        for suite, cases in listed.items():
            batches = run_cases(suite, cases)
            for number, case in enumerate(cases):
                show(
                    f"{suite}: {case.name}{f' ({failed} failed)' * bool(failed)}",
                    number,
                    len(cases),
                )
                results += (batch := next(batches))
                failed += sum(result.failed for result in batch)
    device = context.device or jax.devices()[0]
    versions = {"jax": jax.__version__, "jaxlib": jaxlib.__version__, **context.oracles.versions}
    return Run(results, context.seed, device.device_kind, versions, time.monotonic() - start)


def _conclude(report: "Report | Run") -> None:
    print(report)
    if report.failures:
        raise typer.Exit(_MISMATCH)
    if not report.ok:
        raise Error("nothing was compared, which is not a pass")


@contextlib.contextmanager
def _progress() -> Iterator[Callable[..., None]]:
    """Gives `show(text, done, total)`: a bar in a terminal, and elsewhere a line now and then."""
    from rich import console, progress, table

    from sparsejit.conformance.reports.text import printable

    bar = progress.Progress(
        progress.BarColumn(24),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn(
            "{task.description}", markup=False, table_column=table.Column(no_wrap=True)
        ),
        console=console.Console(stderr=True),
        transient=True,
    )
    task, logged = bar.add_task("", total=None), time.monotonic()

    def show(text: str, done: int = 0, total: int | None = None) -> None:
        nonlocal logged
        bar.update(task, description=printable(text), completed=done, total=total)
        if not bar.console.is_interactive and time.monotonic() - logged >= _LOG_EVERY:
            logged = time.monotonic()
            print(f"[{done + 1}/{total}] " * bool(total) + printable(text), file=sys.stderr)

    with bar if bar.console.is_interactive else contextlib.nullcontext():
        yield show
