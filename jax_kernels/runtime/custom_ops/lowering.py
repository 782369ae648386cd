"""From a model's node to a `custom` node, typed by tracing the function, or a `host_custom`."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jax_kernels import native
from jax_kernels.runtime.custom_ops import host_types
from jax_kernels.runtime.custom_ops.definition import BoundName, CustomOp, Operand
from jax_kernels.runtime.staging.settings import staging_settings
from sparsejit.converter import ir
from sparsejit.converter.custom import (
    CustomLowering,
    Stated,
    Storage,
    array_dims,
    checked,
    grouped,
    known_sizes,
    labels,
)
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.ir import Dim, NeedsStatic, Node, TensorType, Value
from sparsejit.converter.lowering import Unsupported

_FIRST_GUESS = 12  # for the sizes that only a request tells; many numbers divide it
_PLAIN = (type(None), bool, int, float, bytes, str, np.dtype, np.ndarray)


class FunctionLowering(CustomLowering):
    def __init__(self, op: CustomOp) -> None:
        self.op, self.inputs, self.outputs, self.wants_site = op, op.inputs, op.outputs, False

    def __call__(
        self,
        site: Any,
        operands: Sequence[Any],
        attrs: Mapping[str, Any],
        implied: Callable[[str], bool] = lambda name: False,
    ) -> list[Any]:
        given = grouped(self.inputs, self._tensors(operands))
        inputs = {k: checked(f"input '{k}'", self.inputs[k], parts) for k, parts in given.items()}
        taken = self._taken(attrs, implied)
        flat = [part for parts in inputs.values() for part in parts]
        types = self._result_types(inputs, taken, site.stated_results())
        shared = {
            "name": BoundName.of(self.op),
            "attrs": sorted(taken.items()),
            "results": types,
            "signature": self.op.signature,
        }
        if _has_strings([*flat, *types]):
            results = ir.host_custom(*flat, **shared)
        else:
            shapes = [parts[-1] for parts in inputs.values() if len(parts) > 1]
            positions = [i for i, part in enumerate(flat) if part in shapes]
            results = ir.custom(*flat, **shared, shape_operands=positions)
        dtypes = [x.dtype for x in (*operands, *results) if x is not None]
        for name in attrs.keys() - taken.keys():
            if not _says_nothing_new(name, attrs, dtypes):
                raise Unsupported(f"attribute '{name}'")
        outputs = grouped(self.outputs, results).items()
        return [x for k, parts in outputs for x in checked(f"output '{k}'", self.outputs[k], parts)]

    def _result_types(
        self, inputs: Mapping[str, list[Value]], attrs: Mapping[str, Any], stated: Sequence[Stated]
    ) -> list[TensorType]:
        op = self.op
        if _has_strings([*stated, *(x for parts in inputs.values() for x in parts)]):
            self._require_fit_for_host(attrs, len(stated))
            return host_types.result_types(op, inputs, attrs, stated)
        try:
            return _Trials(op, inputs, attrs).result_types()
        except (ModelError, NeedsStatic):
            # It may make strings of numbers, where the file does not say so.
            with contextlib.suppress(ModelError, NeedsStatic):
                if _has_strings(types := host_types.result_types(op, inputs, attrs, stated)):
                    return types
            raise

    def _require_fit_for_host(self, attrs: Mapping[str, Any], results: int) -> None:
        if self.op.wants_capacity(attrs):
            raise Unsupported(f"an op on strings has exact sizes, so {self.op} gets no capacity")
        if results > len(listed := labels(self.outputs)):
            raise Unsupported(f"it is registered with results {listed}, but has {results}")

    def adopt(self, node: Node) -> None:
        saved, results = node.attrs["signature"], node.attrs["results"]
        if saved != self.op.signature:
            raise Unsupported(f"it was saved as {saved}, but is registered as {self.op.signature}")
        attrs = self._taken(dict(node.attrs["attrs"]), lambda name: False)
        with ir.Builder().active():
            given = grouped(self.inputs, self._tensors(node.inputs))
            for name, parts in given.items():
                checked(f"input '{name}'", self.inputs[name], parts)
        if node.op == "host_custom":  # its results are checked at each call
            self._require_fit_for_host(attrs, 0)
            if len(results) != len(labels(self.outputs)):
                raise Unsupported(f"it was saved with {len(results)} results")
        elif _has_strings(node.inputs):
            raise Unsupported("it was saved with an operand of strings")
        elif _ranks(types := _Trials(self.op, given, attrs).result_types()) != _ranks(results):
            before, now = (", ".join(map(str, each)) for each in (results, types))
            raise Unsupported(f"it was saved with results {before}, but now gives {now}")
        node.attrs["name"] = BoundName.of(self.op)

    def _tensors(self, operands: Sequence[Any]) -> list[Value]:
        given = list(operands)
        while given and given[-1] is None:  # optional ONNX inputs
            given.pop()
        for position, x in enumerate(given):
            if not isinstance(x, Value):
                raise Unsupported(f"operand {position} is not a tensor")
        if len(given) != len(listed := labels(self.inputs)):
            raise Unsupported(f"it is registered with operands {listed}, but has {len(given)}")
        return given

    def _taken(self, attrs: Mapping[str, Any], implied: Callable[[str], bool]) -> dict[str, Any]:
        op, taken = self.op, {}
        for name in attrs:
            if name in op.supplied:
                raise Unsupported(f"attribute '{name}' has a name that an input has taken")
            if name in op.attributes or (op.takes_any_attribute and not name.startswith("_")):
                taken[name] = _plain(name, attrs[name])
            elif not implied(name):
                raise Unsupported(f"attribute '{name}'")
        for name, parameter in op.attributes.items():
            if parameter.default is parameter.empty and name not in (*taken, "capacity"):
                raise Unsupported(f"{op} needs the attribute '{name}'")
        return taken


def _has_strings(tensors: Sequence[Value | TensorType | Stated]) -> bool:
    return any(x.dtype is not None and x.dtype == ir.STRING for x in tensors)


def _ranks(types: Sequence[TensorType]) -> list[tuple[np.dtype, int]]:
    return [(x.dtype, len(x.shape or ())) for x in types]


def _plain(name: str, attr: Any) -> Any:
    if isinstance(attr, tuple):
        return tuple(_plain(name, item) for item in attr)
    attr = attr.static() if isinstance(attr, Value) else attr
    if not isinstance(attr, _PLAIN):
        raise Unsupported(f"attribute '{name}' is not a number, a string, a type or a tensor")
    return attr


def _says_nothing_new(name: str, attrs: Mapping[str, Any], dtypes: Sequence[np.dtype]) -> bool:
    """TensorFlow's own "T..." attributes repeat types. Another author's may be a "Threshold"."""
    if not name.startswith("T"):
        return True
    items = attrs[name] if isinstance(attrs[name], tuple) else (attrs[name],)
    return all(isinstance(item, np.dtype) and item in dtypes for item in items)


class _Trials:
    """Traces the function, with a guess in place of each size that only a request tells."""

    def __init__(
        self, op: CustomOp, inputs: Mapping[str, list[Value]], attrs: Mapping[str, Any]
    ) -> None:
        self.op, self.inputs, self.attrs = op, inputs, attrs
        self.sizes = {name: known_sizes(op.inputs[name], parts) for name, parts in inputs.items()}
        self.all_sizes = [size for sizes in self.sizes.values() for size in sizes]

    def result_types(self) -> list[TensorType]:
        guess, results = self._first_success()
        if self.op.wants_capacity(self.attrs) and all(x.count is None for x in results.values()):
            raise ModelError(f"{self.op} takes a capacity, so it must return a count")
        self._refuse_leaks(guess, results)
        settled = None not in self.all_sizes
        return [
            type
            for name, storage in self.op.outputs.items()
            for type in _types(storage, results[name], settled)
        ]

    def _first_success(self) -> tuple[int, dict[str, Operand]]:
        # An unknown size may well have to equal a known one.
        known = [size for size in self.all_sizes if size]
        failures = []
        for guess in dict.fromkeys([_FIRST_GUESS, *known, 2, 1]):
            try:
                return guess, self._trace(guess, guess)
            except InputError as error:
                failures.append(str(error))
        needs = next(self._unknowns(), None)
        if needs is None or len(set(failures)) == 1:
            raise ModelError(failures[0])
        needs.args = (f"with {_FIRST_GUESS} for each unknown size, {failures[0]}",)
        raise needs

    def _unknowns(self) -> Iterator[NeedsStatic]:
        for parts in self.inputs.values():
            yield from (NeedsStatic(x, "shape") for x in parts if None in x.dims)
            if len(parts) > 1 and parts[-1].constant is None:
                yield NeedsStatic(parts[-1], "value")

    def _refuse_leaks(self, guess: int, results: Mapping[str, Operand]) -> None:
        """A result's size that follows a capacity would pass padding off as data."""
        try:
            roomier = self._trace(guess, 2 * guess)
        except InputError:
            return  # then it raises on a request too, where it is padded
        for name, storage in self.op.outputs.items():
            before, after = (_fixed_sizes(storage, each[name]) for each in (results, roomier))
            if before != after:
                dense = storage is Storage.DENSE
                what = "count" if before[1 + dense :] == after[1 + dense :] else "shape"
                raise ModelError(
                    f"output '{name}' grows with the padding, so {self.op} must return "
                    f"'{name}_{what}' too"
                )

    def _trace(self, exact: int, padded: int) -> dict[str, Operand]:
        operands, integer = {}, jax.ShapeDtypeStruct((), ir.INT64)
        for name, sizes in self.sizes.items():
            count, *shape = (
                (padded if pads else exact) if size is None else size
                for size, pads in zip(sizes, self.op.pads(name, len(sizes) - 1), strict=True)
            )
            pairs = zip(array_dims(self.op.inputs[name], count, shape), self.inputs[name])  # noqa: B905
            arrays = [jax.ShapeDtypeStruct(dims, part.dtype) for dims, part in pairs]
            operands[name] = Operand(arrays, tuple(shape), integer, (integer,) * len(shape))
        capacity = padded if self.op.wants_capacity(self.attrs) else None
        with staging_settings(native.chosen()):
            results: dict[str, Operand] = jax.eval_shape(
                lambda given: self.op(given, self.attrs, capacity)[1], operands
            )
        return results


def _fixed_sizes(storage: Storage, result: Operand) -> list[Dim]:
    """The number of entries, then the shape, with None where the function returns the true size."""
    shape: list[Dim] = [None if result.true_shape else size for size in result.shape]
    if storage is Storage.DENSE:
        return [None, *shape] if result.count is None else [None, None, *shape[1:]]
    return [len(result.arrays[-1]) if result.count is None else None, *shape]


def _types(storage: Storage, result: Operand, settled: bool) -> list[TensorType]:
    count, *shape = (size if settled else None for size in _fixed_sizes(storage, result))
    pairs = zip(result.arrays, array_dims(storage, count, shape), strict=True)
    types = [TensorType(np.dtype(array.dtype), dims) for array, dims in pairs]
    return types if storage is Storage.DENSE else [*types, TensorType(ir.INT64, (len(shape),))]
