"""Letting TensorFlow's ReadFile nodes read a model's own assets, and no other file."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import re2
from tensorflow.python.saved_model import loader_impl

from sparsejit.converter.tf.files.graphs import unused_name


def confine_reads(meta: Any, folder: str) -> bool:
    """Put a node before each ReadFile that blanks any other path. False if there is no asset."""
    paths = list(loader_impl.get_asset_tensors(folder, meta).values())
    if paths:
        pattern = rb"^(?:(%b)|\C*)$" % b"|".join(map(re2.escape, paths))
        _guard(meta.graph_def.node, [], pattern, "")
        for function in meta.graph_def.library.function:
            arguments = [argument.name for argument in function.signature.input_arg]
            _guard(function.node_def, arguments, pattern, ":output:0")
    return bool(paths)


def _guard(nodes: Any, arguments: Sequence[str], pattern: bytes, output: str) -> None:
    taken = {*arguments, *(node.name for node in nodes)}
    for reader in [node for node in nodes if node.op == "ReadFile"]:
        name = unused_name(f"{reader.name}/own_asset", taken)
        taken.add(name)
        guard = nodes.add(name=name, op="StaticRegexReplace", input=reader.input[:1])
        guard.attr["pattern"].s, guard.attr["rewrite"].s = pattern, rb"\1"
        guard.attr["replace_global"].b = False
        reader.input[:1] = [name + output]


@contextlib.contextmanager
def loading_from(saved_model: Any) -> Iterator[None]:
    """TensorFlow's loaders take only a folder. Within this, they find this message in it."""
    with mock.patch.object(loader_impl, "parse_saved_model", return_value=saved_model):
        yield
