"""`sparsejit profile`."""

import json
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

import sparsejit
from sparsejit.cli import options
from sparsejit.cli.columns import table
from sparsejit.scoring import formats
from sparsejit.scoring.formats import InputFormat, TextOptions

_LONGEST_NAME = 56
_FUSED_SHOWN = 4


def profile(
    model: options.ModelPath,
    inputs: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A request, or rows, as for run. Else one is made up."),
    ] = None,
    batch_size: Annotated[
        int, typer.Option(min=1, metavar="ROWS", help="How many rows to make up, or to read.")
    ] = 40,
    signature: options.Signature = None,
    outputs: options.Outputs = None,
    device: options.Device = None,
    steady: Annotated[
        bool, typer.Option("--steady", help="Time the program that this size gets if it recurs.")
    ] = False,
    seconds: Annotated[
        float, typer.Option(min=0, max=3600, help="About how long to measure.")
    ] = 2.0,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="How many nodes to list.")] = 15,
    as_json: Annotated[bool, typer.Option("--json", help="Print all the times as JSON.")] = False,
    plugin: options.Plugins = None,
) -> None:
    """Show where the time of one request goes."""
    if not seconds > 0:
        raise typer.BadParameter("it must be above 0", param_hint="--seconds")

    from jax_kernels.runtime.profiling import stages
    from sparsejit.made_up.requests import example_requests
    from sparsejit.scoring.sources import Source

    names = options.output_names(outputs)
    if inputs is None:
        loaded = sparsejit.load(model, signature, names, device)
        request: Any = example_requests(loaded._session.front_end, batch_sizes=[batch_size])[0]
    else:
        with Source(inputs, formats.input_format(inputs), TextOptions()) as source:
            document = source.document if source.format == InputFormat.JSON else None
            signature = signature or (document.signature if document else None)
            loaded = sparsejit.load(model, signature, names, device)
            request = first_request(loaded, source, document, batch_size)
    try:
        found = stages.profile(loaded._session, request, seconds, steady)
    except sparsejit.InputError as error:
        if inputs is not None:
            raise
        message = f"the model rejects a made-up request, so pass one with --inputs: {error}"
        raise sparsejit.InputError(message) from None
    facts = _facts(found)
    print(json.dumps(facts, indent=2) if as_json else "\n".join(_report(facts, top)))


def first_request(model: Any, source: Any, document: Any, batch_size: int) -> Any:
    """The file's one request, or one of its first rows."""
    from sparsejit.scoring.layout import Layout
    from sparsejit.scoring.records import Reading, bad_record

    if source.format == InputFormat.NPZ:
        return source.npz(next(iter(model.inputs)) if len(model.inputs) == 1 else None).arrays()
    if document and not document.is_list:
        return document.request().inputs(model.inputs)
    layout = Layout(model._session, _note)
    count = 1 if layout.single else batch_size
    block = next(source.blocks(Reading(layout, _note, count)), None)
    if block is None or not len(rows := block.rows[:count]):
        raise sparsejit.InputError(f"{source.name} has no records")
    for place, row in enumerate(rows if isinstance(rows, list) else ()):
        if isinstance(row, sparsejit.InputError):
            raise bad_record(source.name, place + 1, block.lines and block.lines[place], row)
    return layout.request(rows)


def _note(text: str) -> None:
    print(f"sparsejit: note: {text}", file=sys.stderr)


def _facts(found: Any) -> dict[str, Any]:
    stages, nodes = [], []
    for number, stage in enumerate(found.stages, 1):
        on_host = stage.unpadded_seconds is None
        stages.append(
            {
                "place": "host" if on_host else "program",
                "ops": stage.ops,
                "seconds": stage.seconds,
                "padding": None if on_host else max(0, 1 - stage.unpadded_seconds / stage.seconds),
            }
        )
        nodes += [
            node.source._asdict()
            | {"stage": number, "seconds": node.seconds, "fused": [x._asdict() for x in node.fused]}
            for node in stage.nodes
        ]
    nodes.sort(key=lambda node: -node["seconds"])
    return {"seconds": found.seconds, "stages": stages, "nodes": nodes}


def _report(facts: Mapping[str, Any], top: int) -> Iterator[str]:
    whole, nodes = facts["seconds"], facts["nodes"]

    def spent(seconds: float) -> tuple[str, str]:
        return f"{seconds * 1e3:9.3f} ms", f"{seconds / whole:4.0%}"

    yield f"One call takes {whole * 1e3:.3f} ms\n\nStages"
    rows = [
        (
            *spent(stage["seconds"]),
            f"{number}, {'on the host' if stage['place'] == 'host' else 'a jitted program'}",
            f"{stage['ops']:,} core ops",
            "" if stage["padding"] is None else f"{stage['padding']:.0%} of it lost to padding",
        )
        for number, stage in enumerate(facts["stages"], 1)
    ]
    rest = max(0, whole - sum(stage["seconds"] for stage in facts["stages"]))
    yield from table([*rows, (*spent(rest), "outside the stages", "", "")])
    if nodes and top:
        yield "\nCostliest nodes of the programs"
        yield from table(
            (*spent(node["seconds"]), node["op"], _name(node["name"]), _fused(node["fused"]))
            for node in nodes[:top]
        )
        if others := nodes[top:]:
            total = sum(node["seconds"] for node in others)
            yield f"  {'  '.join(spent(total))}  in {len(others):,} more (--json lists all)"


def _name(name: str) -> str:
    if len(name) > _LONGEST_NAME:
        return "..." + name[3 - _LONGEST_NAME :]
    return name or "(XLA's own steps)"


def _fused(sources: list[dict[str, str]]) -> str:
    counts = Counter(source["op"] for source in sources).most_common()
    shown = [op if count == 1 else f"{op} x{count}" for op, count in counts[:_FUSED_SHOWN]]
    return "with " + ", ".join(shown + ["..."] * (len(counts) > _FUSED_SHOWN)) if counts else ""
