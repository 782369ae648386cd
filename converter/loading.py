"""Telling model files apart, and handing each to its reader or writer."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from sparsejit.converter.custom import adopt_custom_nodes
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Module
from sparsejit.converter.ir.interpreter import Binder
from sparsejit.converter.lowering import FrontEnd, Lowering
from sparsejit.converter.stored import StoredModule

PathLike = str | os.PathLike[str]


def read_model(
    path: PathLike,
    signature: str | None,
    outputs: Sequence[str] | str | None,
    *,
    bind: Binder,
    custom: Mapping[str, Lowering],
) -> FrontEnd:
    """`bind` evaluates host ops for a model's initialisers, and `custom` adds lowerings."""
    path = Path(path)
    outputs = [outputs] if isinstance(outputs, str) else outputs
    # The readers are imported on demand: each brings libraries that the others do without.
    kind = path.suffix.lower() if not path.is_dir() else ""
    if kind == ".sjit":
        from sparsejit.converter.sjit import read_sjit

        module = read_sjit(path)
        _check_signature(path, signature, module.signature)
        adopt_custom_nodes(module.graph, custom)
        return StoredModule(module, outputs)
    if kind == ".onnx":
        from sparsejit.converter.onnx.importer import OnnxFrontEnd

        front_end = OnnxFrontEnd(path, outputs, custom=custom)
        _check_signature(path, signature, front_end.signature_name)
        return front_end
    from sparsejit.converter.tf import files
    from sparsejit.converter.tf.importer import TfFrontEnd

    return TfFrontEnd(files.read_model(path), signature, outputs, bind=bind, custom=custom)


def _check_signature(path: Path, wanted: str | None, held: str | None) -> None:
    """A converted model is one signature, and takes the requests that name it."""
    if wanted not in (None, held or "serving_default"):
        holds = f"only the signature '{held}'" if held else "one graph and no named signatures"
        raise ModelError(f"{path} holds {holds}, so there is no '{wanted}'")


def write_model(module: Module, path: PathLike) -> None:
    path = Path(path)
    if path.suffix.lower() == ".sjit":
        from sparsejit.converter.sjit import write_sjit

        write_sjit(module, path)
    elif path.suffix.lower() == ".onnx":
        from sparsejit.converter.onnx.export import write_onnx

        write_onnx(module, path)
    else:
        raise ModelError(f"cannot write {path}: the name must end in .sjit or .onnx")
