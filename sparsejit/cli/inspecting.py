"""`sparsejit inspect`."""

import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import filesize

from sparsejit.cli import options
from sparsejit.cli.columns import flowed, table
from sparsejit.converter.atomic import atomic_path
from sparsejit.scoring.formats import STANDARD_STREAM

_WEIGHTS_SHOWN = 20
_KEYS_SHOWN = 10


def inspect(
    model: options.ModelPath,
    signature: options.Signature = None,
    outputs: options.Outputs = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print all the facts as JSON.")] = False,
    print_ir: Annotated[bool, typer.Option("--ir", help="Print the graph as text.")] = False,
    dot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the graph for Graphviz.")
    ] = None,
    example: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a request that run accepts.")
    ] = None,
    plugin: options.Plugins = None,
) -> None:
    """Show what a model takes and gives, and how it would run."""
    if as_json + print_ir + [dot, example].count(STANDARD_STREAM) > 1:
        raise typer.BadParameter("only one result can go to the standard output")

    from sparsejit.cli import drawing
    from sparsejit.cli.description import Inspection
    from sparsejit.converter import ir, serving

    found = Inspection(model, signature, options.output_names(outputs))
    if (print_ir or dot or example) and (found.refusal or not found.executable):
        raise found.refusal or found.example_failure  # type: ignore[misc]
    if dot and found.executable:
        names = ir.part_names(found.inputs), ir.part_names(found.outputs)
        _write(dot, drawing.dot(found.executable, *names))
    if example and found.example is not None:
        request = serving.json_request(found.example, found.contents.signature)
        _write(example, json.dumps(request) + "\n")
        if found.example_failure:
            remark = f"the model rejects the example, so edit it: {found.example_failure}"
            print(f"sparsejit: note: {remark}", file=sys.stderr)
    if print_ir:
        print(found.graph)
    elif as_json:
        print(json.dumps(found.facts(), indent=2))
    elif not (dot or example):
        print("\n".join(_report(found.facts())))


def _write(path: Path, text: str) -> None:
    if path == STANDARD_STREAM:
        sys.stdout.write(text)
        return
    with atomic_path(path) as staged:
        staged.write_text(text, encoding="utf-8")
    print(f"wrote {path}", file=sys.stderr)


def _report(facts: Mapping[str, Any]) -> Iterator[str]:
    yield f"Model {facts['model']}"
    for key, title in ("signatures", "Signatures"), ("methods", "Methods, for --signature"):
        if facts[key]:
            yield f"\n{title}"
            yield from flowed(s + " (shown)" * (s == facts["signature"]) for s in facts[key])
    for role in ("inputs", "outputs"):
        yield f"\n{role.capitalize()}"
        yield from table(
            (name, "sparse " * spec["sparse"] + _type(spec), _remark(spec))
            for name, spec in facts[role].items()
        )
    for name, features in (facts["features"] or {}).items():
        yield f"\nFeatures of each record in '{name}'"
        yield from table(map(_feature, features))
    yield from _weights(facts["weights"], facts["constant_bytes"])
    yield f"\nOps in the file: {sum(facts['source_ops'].values()):,}"
    yield from _counts(facts["source_ops"])
    yield from _running(facts)


def _type(tensor: Mapping[str, Any]) -> str:
    from sparsejit.converter.ir import format_shape

    return tensor["dtype"] + format_shape(tensor["shape"])


def _remark(spec: Mapping[str, Any]) -> str:
    if "keys" not in spec:
        return "optional" if spec["optional"] else ""
    shown = ", ".join(map(repr, spec["keys"][:_KEYS_SHOWN]))
    return f"keys {shown}" + ", ... (--json lists all)" * (len(spec["keys"]) > _KEYS_SHOWN)


def _counts(counts: Mapping[str, int]) -> list[str]:
    return flowed(f"{op} {count:,}" for op, count in counts.items())


def _feature(feature: Mapping[str, Any]) -> tuple[str, str, str]:
    is_fixed = feature["layout"] == "fixed"
    shape = feature["shape"] if is_fixed else [None, *feature["shape"]]
    remarks = ["feature list"] * feature["feature_list"] + [feature["layout"]] * (not is_fixed)
    if feature["required"]:
        remarks.append("required")
    elif is_fixed:
        default = json.dumps(feature["default"])
        remarks.append(f"default {default[:40]}{'...' * (len(default) > 40)}")
    return feature["name"], _type({**feature, "shape": shape}), ", ".join(remarks)


def _weights(weights: Mapping[str, Any], constant_bytes: int | None) -> Iterator[str]:
    total = filesize.decimal(sum(weight["bytes"] for weight in weights.values()))
    besides = (
        f"; constants and tables: {filesize.decimal(constant_bytes)}" if constant_bytes else ""
    )
    yield f"\nWeights: {len(weights):,}, of {total}{besides}"
    largest = sorted(weights, key=lambda name: -weights[name]["bytes"])[:_WEIGHTS_SHOWN]
    yield from table((filesize.decimal(weights[k]["bytes"]), _type(weights[k]), k) for k in largest)
    if len(weights) > _WEIGHTS_SHOWN:
        yield f"  and {len(weights) - _WEIGHTS_SHOWN:,} no larger (--json lists all)"


def _running(facts: Mapping[str, Any]) -> Iterator[str]:
    if facts["error"]:
        yield f"\nThis model does not run: {facts['error']}"
        return
    for number, stage in enumerate(facts["stages"] or (), 1):
        place = "on the host" if stage["place"] == "host" else "a jitted program"
        yield f"\nStage {number}, {place}: {sum(stage['ops'].values()):,} core ops"
        yield from _counts(stage["ops"])
        if stage["needing_exact_sizes"]:
            size = "batch size or number of entries" if stage["specialised"] else "inner size"
            yield f"\nCompiled anew for each {size}, for want of a padded rule"
            yield from table((node["op"], node["name"]) for node in stage["needing_exact_sizes"])
    if facts["demoted"]:
        yield "\nOn the host for want of a padded rule"
        yield from table((node["op"], node["name"]) for node in facts["demoted"])
    if facts["lowered_per_request"]:
        yield f"\nLowered per request, so it cannot be converted: {facts['lowered_per_request']}."
    if facts["example_error"]:
        yield f"\nA made-up request failed, so the stages may change: {facts['example_error']}"
    yield "\nEvery op is supported."
