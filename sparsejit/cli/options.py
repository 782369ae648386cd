"""The arguments and options that several commands share."""

from typing import Annotated

import typer

from sparsejit.cli.plugins import import_plugins

ModelPath = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="The path or URL of a SavedModel, a folder of versions, a GraphDef, .onnx or .sjit.",
    ),
]
Signature = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The SavedModel's signature, if not its default one."),
]
Outputs = Annotated[
    list[str] | None,
    typer.Option(metavar="NAMES", help="Only these outputs. Repeat it, or separate with commas."),
]
Plugins = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MODULE",
        help="Import this module or .py file first, for its custom ops. May be repeated.",
        callback=import_plugins,
    ),
]
Device = Annotated[
    str | None, typer.Option(metavar="cpu|gpu|tpu", help="Where to run. The default is JAX's.")
]


def output_names(given: list[str] | None) -> list[str] | None:
    return listed_names(given, "output", "--outputs")


def listed_names(given: list[str] | None, what: str, flag: str) -> list[str] | None:
    if not given:
        return None
    names = [name.strip() for group in given for name in group.split(",")]
    if not any(names):
        raise typer.BadParameter(f"name at least one {what}", param_hint=flag)
    return list(dict.fromkeys(filter(None, names)))
