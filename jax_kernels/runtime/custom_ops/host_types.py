"""The result types of an op on strings: what the file states, and what a call shows of the rest."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jax_kernels.runtime.calling.conversion import as_array
from jax_kernels.runtime.custom_ops import on_host
from jax_kernels.runtime.custom_ops.definition import CustomOp
from sparsejit.converter import ir, limits
from sparsejit.converter.custom import Stated, Storage, array_dims, grouped, known_sizes
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.ir import Array, TensorType, Value

_WORDS = (b"one 2, Three", b"1", b"{}", b"")
_SIZES = (2, 1, 0)


def result_types(
    op: CustomOp,
    inputs: Mapping[str, Sequence[Value]],
    attrs: Mapping[str, Any],
    stated: Sequence[Stated],
) -> list[TensorType]:
    """The function is called only if the file leaves a dtype or a rank open."""
    count = sum(len(storage.value) for storage in op.outputs.values())
    known = _implied(op, [*stated, *[Stated()] * count][:count])
    is_shape = [label.endswith("shape") for each in op.outputs.values() for label in each.value]
    trials, failure, parts = _trial_operands(op, inputs), "", None
    while any(map(_is_open, known, is_shape)):
        if (operands := next(trials, None)) is None:
            given = "its example" if op.example else "made-up inputs"
            raise ModelError(
                f"the file does not state its result types, and on {given} "
                f"{failure or f'{op} gave too few elements to show them'}. "
                "Pass register_op an example= that shows them"
            )
        try:
            with np.errstate(all="ignore"):
                parts = on_host.call(op, operands, attrs)
        except InputError as error:
            failure = failure or str(error)
        else:
            known = _implied(op, list(map(_with_evidence, known, parts, is_shape)))
    types = [TensorType(x.dtype, x.shape) for x in known]  # type: ignore[arg-type]
    if odd := [x.dtype for x in types if x.dtype not in ir.DTYPES.values()]:
        raise ModelError(f"{op} gives {odd[0]}, which is not supported")
    if parts is not None:
        on_host.conformed(op, parts, types)
    return types


def _is_open(known: Stated, is_shape: bool) -> bool:
    return known.dtype is None or known.shape is None or (is_shape and None in known.shape)


def _with_evidence(known: Stated, part: Any, is_shape: bool) -> Stated:
    if is_shape:
        return Stated(known.dtype, (np.size(part),))
    try:
        dtype, shape = on_host.evident_dtype(part), np.asarray(part, object).shape
    except ValueError:  # it is not rectangular, as `conformed` will say
        dtype, shape = ir.STRING, ()
    shown = None if dtype is None and shape == (0,) else (None,) * len(shape)
    return Stated(
        dtype if known.dtype is None else known.dtype, shown if known.shape is None else known.shape
    )


def _implied(op: CustomOp, known: Sequence[Stated]) -> list[Stated]:
    """With what the storage of each output says of its tensors."""
    results = []
    for name, parts in grouped(op.outputs, known).items():
        storage = op.outputs[name]
        if storage is not Storage.DENSE:
            for i, label in enumerate(storage.value):
                if label != "values" and parts[i].dtype is None:
                    parts[i] = parts[i]._replace(dtype=ir.INT64)
            if rank := _rank(storage, parts):
                layout = [*array_dims(storage, None, [None] * rank), (rank,)]
                parts = [Stated(x.dtype, dims) for x, dims in zip(parts, layout, strict=True)]
        results += parts
    return results


def _rank(storage: Storage, parts: Sequence[Stated]) -> int | None:
    if storage is Storage.CSR:
        return 2
    if storage is Storage.ROW_SPARSE and parts[1].shape:
        return len(parts[1].shape)
    return ir.first_known(*(parts[-1].shape or ()), *(parts[0].shape or ())[1:])


def _trial_operands(op: CustomOp, inputs: Mapping[str, Sequence[Value]]) -> Iterator[list[Array]]:
    """Constants as they are, then the user's example, and the rest made up."""
    given = op.example or {}
    alone = all(name in given or x[0].data is not None for name, x in inputs.items())
    for size, word, counting in itertools.product(_SIZES, _WORDS, (False, True)):
        operands = []
        for name, parts in inputs.items():
            storage = op.inputs[name]
            if name in given:
                arrays = _from_example(name, storage, parts, given[name])
            else:
                arrays = _made_up(storage, parts, size, word, counting)
            operands += [
                a if x.data is None else x.data for x, a in zip(parts, arrays, strict=True)
            ]
        yield operands
        if alone:
            return


def _from_example(name: str, storage: Storage, parts: Sequence[Value], given: Any) -> list[Array]:
    pairs = zip([given] if storage is Storage.DENSE else given, parts, strict=True)
    try:
        arrays = [as_array(name, array, TensorType(x.dtype, None)) for array, x in pairs]
    except InputError as error:
        raise ModelError(f"in its example, {error}") from None
    if storage is Storage.DENSE and not ir.fits(arrays[0].shape, parts[0].dims):
        # One op may stand at several nodes, with other shapes.
        return [np.resize(arrays[0], [1 if dim is None else dim for dim in parts[0].dims])]
    return arrays


def _made_up(
    storage: Storage, parts: Sequence[Value], size: int, word: bytes, counting: bool
) -> list[Array]:
    """Integers are ones, or with `counting` 0, 1, 2 and so on, as row splits are."""
    count, *shape = (size if dim is None else dim for dim in known_sizes(storage, parts))
    arrays = []
    for label, x, dims in zip(storage.value, parts, array_dims(storage, count, shape)):  # noqa: B905
        limits.check_allocation(dims, 8)
        if x.dtype == ir.STRING:
            array = np.full(dims, word, object)
        elif label == "indptr":
            array = np.minimum(np.arange(dims[0]), 1) * count
        elif label == "indices":
            array = np.zeros(dims)
        else:
            array = np.arange(math.prod(dims)).reshape(dims) if counting else np.ones(dims)
        arrays.append(array.astype(x.dtype))
    return arrays if storage is Storage.DENSE else [*arrays, np.array(shape, ir.INT64)]
