"""From what a caller passes to the arrays that a graph takes, and back to named outputs."""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jax_kernels import native
from jax_kernels.containers import SparseTensor
from jax_kernels.runtime.calling.conversion import as_array
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir import Array, Spec
from sparsejit.converter.ir.graph import MAP_PARTS, SPARSE_PARTS


class RequestReader:
    def __init__(self, specs: Mapping[str, Spec], convert: Callable[..., Any] = as_array) -> None:
        self._specs, self._convert = specs, convert
        self._names = ir.part_names(specs)
        self._types = [type for spec in specs.values() for type in spec.part_types()]
        self._places = {name: place for place, name in enumerate(self._names)}
        self._sparse = {n: self._places[f"{n}/indices"] for n, s in specs.items() if s.sparse}
        self._defaults: list[Any] = [None] * len(self._names)
        # The names that take a whole sparse tensor, and the places of its three parts.
        self._wholes = {name: [*range(first, first + 3)] for name, first in self._sparse.items()}
        for name, spec in specs.items():
            first = self._sparse[name] if spec.sparse else self._places[name]
            self._defaults[first] = spec.default
            for offset, alias in enumerate(spec.aliases):
                self._places.setdefault(alias, first + offset * spec.sparse)
            if spec.sparse and spec.aliases and spec.aliases[0] not in specs:
                self._add_sparse(spec.aliases[0], self._wholes[name])
            if name.endswith(":0"):
                self._places.setdefault(name[:-2], first)
            if _looks_flattened(name, specs):
                self._add_sparse(name, [self._places[x] for x in (name, f"{name}_1", f"{name}_2")])
        routines, types = native.module("text"), [(x.dtype, x.shape) for x in self._types]
        self._take_ready = routines and routines.ReadyInputs(self._places, types).take

    def _add_sparse(self, name: str, places: list[int]) -> None:
        self._wholes[name] = places
        for part, place in zip(SPARSE_PARTS, places, strict=True):
            self._places.setdefault(f"{name}/{part}", place)

    def parts(self) -> dict[str, tuple[str, ir.TensorType]]:
        """For each name that an array may be given under, the part that it is, and its type."""
        return {name: (self._names[i], self._types[i]) for name, i in self._places.items()}

    def __call__(self, inputs: Mapping[str, Any] | None, named: Mapping[str, Any]) -> list[Array]:
        arrays: list[Any] = [None] * len(self._names)
        if inputs is None:
            inputs, named = named, {}
        others: Iterable[str] | None = inputs
        if type(inputs) is dict:
            others = self._take_ready(inputs, arrays) if self._take_ready else inputs
        elif not isinstance(inputs, Mapping):
            raise InputError(
                f"pass a mapping from input names to values, not a {type(inputs).__name__}; "
                f"the inputs are {_listed(self._specs)}"
            )
        if others is not None or named:
            self._complete(arrays, inputs, others or (), named)
        for name, place in self._sparse.items():
            _check_sparse(name, arrays, place)
        return arrays

    def _complete(
        self,
        arrays: list[Any],
        inputs: Mapping[str, Any],
        others: Iterable[str],
        named: Mapping[str, Any],
    ) -> None:
        for name, given in (*((name, inputs[name]) for name in others), *named.items()):
            parts = _sparse_parts(given) if name in self._wholes else None
            if f"{name}/row_splits_0" in self._places and hasattr(given, "nested_row_splits"):
                self._set_ragged(arrays, name, given)
            elif f"{name}/keys" in self._places and isinstance(given, Mapping):
                for kind, items in zip(MAP_PARTS, (given, given.values()), strict=True):
                    self._set(arrays, self._place(f"{name}/{kind}", given), list(items))
            elif parts is None:
                self._set(arrays, self._place(name, given), given)
            else:
                for place, part in zip(self._wholes[name], parts, strict=True):
                    self._set(arrays, place, part)
        for place, array in enumerate(arrays):
            if array is None:
                arrays[place] = self._default(place, arrays)

    def _set_ragged(self, arrays: list[Any], name: str, given: Any) -> None:
        levels = given.nested_row_splits
        has_level = [f"{name}/row_splits_{len(levels) + i}" in self._places for i in (-1, 0)]
        if has_level != [True, False]:
            raise InputError(f"input '{name}' does not have {len(levels)} ragged axes")
        self._set(arrays, self._place(f"{name}/values", given), given.flat_values)
        for level, splits in enumerate(levels):
            self._set(arrays, self._places[f"{name}/row_splits_{level}"], splits)

    def _place(self, name: Any, given: Any) -> int:
        place = self._places.get(name)
        if place is not None:
            return place
        if name in self._sparse:
            raise InputError(
                f"input '{name}' is sparse: pass a SparseTensor, or '{name}/indices', "
                f"'{name}/values' and '{name}/dense_shape', not a {type(given).__name__}"
            )
        if f"{name}/row_splits_0" in self._places:
            raise InputError(
                f"input '{name}' is ragged: pass a RaggedTensor, or '{name}/values' and "
                f"'{name}/row_splits_0', not a {type(given).__name__}"
            )
        if f"{name}/keys" in self._places:
            raise InputError(
                f"input '{name}' is a map: pass a dict, or '{name}/keys' and '{name}/values', "
                f"not a {type(given).__name__}"
            )
        known = {key.lower(): key for key in (*self._places, *self._specs)}
        close = difflib.get_close_matches(str(name).lower(), known, 1)
        hint = f"did you mean '{known[close[0]]}'? " if close else ""
        raise InputError(f"there is no input '{name}': {hint}the inputs are {_listed(self._specs)}")

    def _set(self, arrays: list[Any], place: int, given: Any) -> None:
        if arrays[place] is not None:
            raise InputError(f"input '{self._names[place]}' is given twice")
        arrays[place] = self._convert(self._names[place], given, self._types[place])

    def _default(self, place: int, arrays: list[Any]) -> Array:
        if self._defaults[place] is None:
            entries = zip(self._names, self._types, arrays, self._defaults, strict=True)
            missing = [
                f"'{n}' ({t})" for n, t, x, default in entries if x is None and default is None
            ]
            raise InputError(f"missing input{'s' * (len(missing) > 1)} {', '.join(missing)}")
        default: Array = self._defaults[place]
        return default


def _looks_flattened(name: str, specs: Mapping[str, Spec]) -> bool:
    """TensorFlow 2 makes x, x_1 and x_2 of a sparse x, and does not always record that it did."""
    parts = [specs.get(part) for part in (name, f"{name}_1", f"{name}_2")]
    ranks = [part and not part.sparse and part.shape and len(part.shape) for part in parts]
    return ranks == [2, 1, 1] and specs[name].dtype == specs[f"{name}_2"].dtype == ir.INT64


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"'{name}'" for name in names) or "none"


def _sparse_parts(given: Any) -> tuple[Any, Any, Any] | None:
    if isinstance(given, np.ndarray | list):
        return None
    if isinstance(given, Mapping) and set(given) == set(SPARSE_PARTS):
        return given["indices"], given["values"], given["dense_shape"]
    if all(hasattr(given, part) for part in SPARSE_PARTS):
        return given.indices, given.values, given.dense_shape
    if hasattr(given, "tocoo"):
        return _sparse_parts(SparseTensor.from_scipy(given))
    if hasattr(given, "nse"):
        return _sparse_parts(
            SparseTensor.from_bcoo(given.to_bcoo() if hasattr(given, "to_bcoo") else given)
        )
    return None


def _check_sparse(name: str, arrays: list[Array], place: int) -> None:
    indices, values, shape = arrays[place : place + 3]
    if not indices.size and not len(values):
        indices = arrays[place] = indices.reshape(0, len(shape))
    if indices.shape != (len(values), len(shape)):
        raise InputError(
            f"sparse input '{name}' has {len(values)} values and rank {len(shape)}, so its indices "
            f"must have shape {[len(values), len(shape)]}, not {list(indices.shape)}"
        )


class _Outputs(dict[str, Any]):
    """Also gives the parts of a sparse output `y` as `y/indices`, `y/values`, `y/dense_shape`."""

    def __missing__(self, key: str) -> Any:
        name, _, part = key.rpartition("/")
        if part in SPARSE_PARTS and hasattr(self.get(name), part):
            return getattr(self[name], part)
        if f"{key}:0" in self:
            return self[f"{key}:0"]
        raise KeyError(key)


def name_outputs(specs: Mapping[str, Spec], arrays: Sequence[Array]) -> dict[str, Any]:
    if len(arrays) == len(specs):
        return _Outputs(zip(specs, arrays))  # noqa: B905  (a keyword costs each call)
    rest = iter(arrays)
    return _Outputs(
        (name, SparseTensor(next(rest), next(rest), next(rest)) if spec.sparse else next(rest))
        for name, spec in specs.items()
    )
