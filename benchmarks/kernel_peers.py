"""The other ways to do each kernel's work, each in the best form found for it."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnx.parser

from benchmarks.timing import Contender, Role


@functools.cache
def optional(name: str) -> Any:
    if importlib.util.find_spec(name) is None:
        print(f"{name} is not installed, so it is left out.", file=sys.stderr)
        return None
    return importlib.import_module(name)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def cpu_library(name: str) -> Any:
    """A kernel on an accelerator is compared only with others that run there."""
    return optional(name) if on_cpu() else None


def jitted(name: str, function: Callable[..., Any], *arrays: Any, role: Role = "peer") -> Contender:
    """A JAX function, compiled now, on data that is already on the device."""
    # A new function object, so that jit cannot reuse a trace made with other kernels.
    compiled, on_device = jax.jit(lambda *args: function(*args)), jax.device_put(arrays)
    jax.block_until_ready(compiled(*on_device))
    return Contender(name, lambda: jax.block_until_ready(compiled(*on_device)), role)


def tensorflow(function: Callable[..., Any], *arrays: np.ndarray) -> list[Contender]:
    """`function(tf, *tensors)`, both eager and as a graph: which is faster depends on the size."""
    if (tf := cpu_library("tensorflow")) is None:
        return []
    tensors = [tf.constant(array) for array in arrays]
    graph = tf.function(lambda *args: function(tf, *args), autograph=False)
    concrete = graph.get_concrete_function(*tensors)
    return [
        Contender("TensorFlow eager", lambda: function(tf, *tensors)),
        Contender("TensorFlow graph", lambda: concrete(*tensors)),
    ]


def tensorflow_csr_matmul(
    indices: np.ndarray, values: np.ndarray, shape: tuple[int, int], dense: np.ndarray
) -> list[Contender]:
    if (tf := cpu_library("tensorflow")) is None:
        return []
    a = tf.raw_ops.SparseTensorToCSRSparseMatrix(indices=indices, values=values, dense_shape=shape)
    b = tf.constant(dense)
    return [Contender("TensorFlow CSR", lambda: tf.raw_ops.SparseMatrixMatMul(a=a, b=b))]


def tensorflow_csr_transpose(
    indices: np.ndarray, values: np.ndarray, shape: tuple[int, int]
) -> list[Contender]:
    if (tf := cpu_library("tensorflow")) is None:
        return []
    ops, dtype = tf.raw_ops, values.dtype
    a = ops.SparseTensorToCSRSparseMatrix(indices=indices, values=values, dense_shape=shape)
    return [
        Contender(
            "TensorFlow CSR",
            lambda: ops.SparseMatrixTranspose(input=a, type=dtype),
            outputs=lambda b: ops.CSRSparseMatrixComponents(
                csr_sparse_matrix=b, index=0, type=dtype
            ),
        )
    ]


def onnxruntime(
    body: str, outputs: Sequence[str], threads: int = 0, **inputs: np.ndarray
) -> list[Contender]:
    """A graph in ONNX's text syntax, with its inputs bound once and its outputs left in place."""
    if (ort := cpu_library("onnxruntime")) is None:
        return []
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> work () => ({", ".join(outputs)}) {{ {body} }}'
    )
    for name, array in inputs.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = threads  # 0 is all.
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in inputs.items()}
    return [
        Contender(
            "onnxruntime",
            lambda: session.run_with_ort_values(None, values),
            outputs=lambda results: [result.numpy() for result in results],
        )
    ]


def scipy(name: str, run: Callable[[], Any], **options: Any) -> list[Contender]:
    return [Contender(name, run, **options)] if on_cpu() else []


def copy(size: int) -> Contender:
    """`size` bytes: by one thread between buffers that already exist, or within the accelerator."""
    name, source = f"copy of {size / 1e6:.3g} MB", np.ones(size, np.uint8)
    if not on_cpu():
        return jitted(name, jnp.copy, source, role="floor")
    target = source.copy()
    return Contender(name, lambda: np.copyto(target, source), "floor")
