"""`sparsejit ops`, and the page of the manual that is made from the same data."""

import json
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any

import typer

from sparsejit.cli import options
from sparsejit.cli.columns import flowed

_TITLES = {"tensorflow": "TensorFlow", "onnx": "ONNX"}
_PREFACE = """\
# Ops

<!-- Generated: sparsejit ops --markdown > docs/ops.md -->

A model that uses any other op is refused at load, with all such ops and their nodes in one message.
So is one that uses a listed op in a way that sparsejit does not handle. `sparsejit ops MODEL`
tells for a given model, and `sparsejit ops` prints these lists.

An ONNX op that is not listed also runs if the standard defines it by a function body made of listed
ops. Those depend on the installed `onnx`, and `sparsejit ops` lists them too."""


def ops(
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="List only this model's ops.")
    ] = None,
    signature: options.Signature = None,
    outputs: options.Outputs = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the lists as JSON.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print them as Markdown.")] = False,
    plugin: options.Plugins = None,
) -> None:
    """List the TensorFlow and ONNX ops that run, and those that are refused."""
    if as_json and markdown:
        raise typer.BadParameter("choose --json or --markdown")
    if model is not None and markdown:
        raise typer.BadParameter("--markdown takes no model")
    if model is not None:
        _list_for(model, signature, options.output_names(outputs), as_json)
        return
    if signature or outputs:
        raise typer.BadParameter("--signature and --outputs need a model")
    found = _registered()
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        print("\n".join(_markdown(found) if markdown else _text(found)).strip())


def _list_for(model: str, signature: str | None, outputs: list[str] | None, as_json: bool) -> None:
    from sparsejit.cli.description import Inspection

    facts = Inspection(model, signature, outputs).facts()
    running = {op: n for op, n in facts["source_ops"].items() if op not in facts["unsupported"]}
    if as_json:
        listed = {key: facts[key] for key in ("unsupported", "error")}
        print(json.dumps({"supported": running, **listed}, indent=2))
        return
    print(
        f"{len(running)} supported", *flowed(f"{op} {n:,}" for op, n in running.items()), sep="\n"
    )
    print(f"\nThis model does not run: {facts['error']}" if facts["error"] else "\nIt runs.")


def _registered() -> dict[str, dict[str, Any]]:
    import sparsejit.converter.tf.ops  # noqa: F401  (fills the registry)
    from sparsejit.converter.onnx import registry as onnx
    from sparsejit.converter.onnx.importer import supported_ops
    from sparsejit.converter.tf import registry as tf

    tf_ops = tf.LOWERINGS.keys() | tf.STRUCTURAL.keys()
    return {
        "tensorflow": {
            "supported": sorted(tf_ops),
            "refused": {op: why for op, why in sorted(tf.REFUSALS.items()) if op not in tf_ops},
        },
        "onnx": {
            "supported": [op for op in supported_ops() if op in onnx.LOWERINGS],
            "by_function_body": [op for op in supported_ops() if op not in onnx.LOWERINGS],
            "refused": dict(sorted(onnx.REFUSALS.items())),
        },
    }


def _by_reason(refused: Mapping[str, str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for op, reason in refused.items():
        groups.setdefault(reason, []).append(op)
    return groups


def _text(found: Mapping[str, Any]) -> Iterator[str]:
    for key, lists in found.items():
        yield f"\n{_TITLES[key]}: {len(lists['supported'])} supported"
        yield from flowed(lists["supported"])
        if expanded := lists.get("by_function_body"):
            yield f"\n{_TITLES[key]}: {len(expanded)} more, expanded from their function bodies"
            yield from flowed(expanded)
        yield f"\n{_TITLES[key]}: {len(lists['refused'])} refused"
        for reason, names in _by_reason(lists["refused"]).items():
            yield f"  {reason}:"
            yield from flowed(names, indent="    ")


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _markdown(found: Mapping[str, Any]) -> Iterator[str]:
    yield _PREFACE
    for key, lists in found.items():
        yield f"\n## {_TITLES[key]}\n\n{len(lists['supported'])} ops:\n"
        yield textwrap.fill(_code(lists["supported"]), 100, break_long_words=False)
        yield f"\n### Refused {_TITLES[key]} ops\n\n| Reason | Ops |\n|---|---|"
        for reason, names in _by_reason(lists["refused"]).items():
            yield f"| {reason} | {_code(names)} |"
