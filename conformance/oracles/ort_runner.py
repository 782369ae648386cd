"""onnxruntime, in a worker."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from sparsejit.conformance.oracles.subjects import Maps, OnnxModel, Rejected, Unavailable
from sparsejit.converter import ir
from sparsejit.converter.ir import Array
from sparsejit.converter.ir.graph import MAP_PARTS

VERSION = onnxruntime.__version__
_FATAL_ONLY = 4
_NO_LOCALE = "Failed to construct locale"


class _Model:
    def __init__(self, subject: OnnxModel) -> None:
        self._source = subject.source
        self._session = _start(self._source)

    def run(self, feeds: Mapping[str, Array], fetches: Sequence[str]) -> dict[str, Array | Maps]:
        results = _run(self._session, feeds, fetches)
        zipped = {x.name for x in self._session.get_outputs() if x.type.startswith("seq(map(")}
        for name, x in results.items():
            if name not in zipped and not isinstance(x, np.ndarray):
                raise Unavailable(f"onnxruntime does not give '{name}' as a dense tensor")
        return {name: _as_maps(x) if name in zipped else x for name, x in results.items()}

    def trace(self, feeds: Mapping[str, Array], nodes: Sequence[str]) -> dict[str, Array]:
        source, wanted = self._source, set(nodes)
        model = onnx.load(source) if isinstance(source, Path) else onnx.load_from_string(source)
        tensors = {
            f"{name}:{index}": tensor
            for node in model.graph.node
            if (name := node.name or next(filter(None, node.output), "")) in wanted
            for index, tensor in enumerate(node.output)
            if tensor
        }
        if not tensors:
            return {}
        _keep_only(model.graph, list(tensors.values()))
        results = _run(_start(model.SerializeToString()), feeds, list(tensors.values()))
        return {k: results[x] for k, x in tensors.items() if isinstance(results[x], np.ndarray)}


load = _Model


def _keep_only(graph: onnx.GraphProto, outputs: Sequence[str]) -> None:
    """onnxruntime runs even the nodes that no output needs, and they may raise."""
    last = max(i for i, node in enumerate(graph.node) if set(node.output) & set(outputs))
    del graph.node[last + 1 :]
    del graph.output[:]
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, outputs))


def _start(source: bytes | Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = 1
    # Its kernels are the reference, not its rewrites.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = source if isinstance(source, bytes) else os.fspath(source)
    try:
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except errors.Fail as error:
        if _NO_LOCALE not in str(error):
            raise
    return onnxruntime.InferenceSession(_in_c_locale(source), options, ["CPUExecutionProvider"])


def _in_c_locale(source: bytes | Path) -> bytes:
    """StringNormalizer wants en_US.UTF-8, which many hosts lack. C.UTF-8 has the same cases."""
    model = onnx.load(source) if isinstance(source, Path) else onnx.load_from_string(source)
    for node in (node for node in model.graph.node if node.op_type == "StringNormalizer"):
        for place in [i for i, attr in enumerate(node.attribute) if attr.name == "locale"]:
            del node.attribute[place]
        node.attribute.append(onnx.helper.make_attribute("locale", "C.UTF-8"))
    return bytes(model.SerializeToString())


def _run(session: Any, feeds: Mapping[str, Array], fetches: Sequence[str]) -> dict[str, Any]:
    declared = [*session.get_inputs(), *session.get_overridable_initializers()]
    maps = [x.name for x in declared if x.type.startswith("map(") and f"{x.name}/keys" in feeds]
    if missing := [x.name for x in session.get_inputs() if x.name not in (*feeds, *maps)]:
        raise Unavailable(f"onnxruntime needs the input '{missing[0]}', which is not a dense one")
    if unknown := set(fetches) - {x.name for x in session.get_outputs()}:
        raise Unavailable(f"onnxruntime gives only the model's own outputs, not '{min(unknown)}'")
    if any("bfloat16" in x.type for x in (*declared, *session.get_outputs())):
        raise Unavailable("onnxruntime cannot pass bfloat16 to or from NumPy")
    try:
        given = {x.name: _as_text(feeds[x.name]) for x in declared if x.name in feeds}
        results = session.run(list(fetches), given | {x: _as_dict(x, feeds) for x in maps})
    except UnicodeDecodeError:
        raise Unavailable("onnxruntime takes and gives only strings that are UTF-8") from None
    except errors.NotImplemented as error:
        raise Unavailable(str(error)) from None
    except (errors.Fail, errors.InvalidArgument, errors.RuntimeException) as error:
        raise Rejected(str(error)) from None
    named = zip(fetches, results, strict=True)
    return {name: _as_bytes(x) if isinstance(x, np.ndarray) else x for name, x in named}


def _as_dict(name: str, feeds: Mapping[str, Array]) -> dict[Any, Any]:
    keys, values = (_as_text(feeds[f"{name}/{part}"]).tolist() for part in MAP_PARTS)
    if not keys or len(keys) != len(values):
        raise Unavailable("onnxruntime takes only a dict that is not empty")
    return dict(zip(keys, values, strict=True))


def _as_maps(rows: Sequence[Mapping[Any, float]]) -> Maps:
    keys = tuple(rows[0]) if rows else ()
    values = np.array([[row[key] for key in keys] for row in rows], ir.FLOAT32)
    return Maps(keys, values.reshape(len(rows), len(keys)))


def _as_text(x: Array) -> Array:
    if x.dtype != ir.STRING:
        return x
    return np.array([text.decode() for text in x.flat], object).reshape(x.shape)


def _as_bytes(x: Array) -> Array:
    if x.dtype != ir.STRING:
        return x
    return np.array([text.encode() for text in x.flat], object).reshape(x.shape)
