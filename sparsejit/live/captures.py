"""The present contents of the constants, variables and tables that a traced function captured."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from sparsejit.converter import ir
from sparsejit.converter.ir import Array, Source
from sparsejit.converter.lowering import Refused
from sparsejit.converter.tf.files import FunctionRef, Ref, TfModel, TfNode
from sparsejit.converter.tf.files.graphs import unused_name
from sparsejit.converter.tf.handles import Variable
from sparsejit.converter.tf.ops.tables import Table


def snapshot(concrete: Any, model: TfModel) -> dict[str, Any]:
    """What to give each placeholder of the function's graph that stands for a capture."""
    variables = {id(variable.handle): variable for variable in concrete.variables}
    placeholders = concrete.inputs[len(concrete.inputs) - len(concrete.captured_inputs) :]
    users_of = _user_finder(model)
    taken: set[str] = set()
    captures: dict[str, Any] = {}
    for placeholder, tensor in zip(placeholders, concrete.captured_inputs, strict=True):
        node = placeholder.op.name
        users = list(users_of(None, (node, 0))) if tensor.dtype == tf.resource else []
        variable = variables.get(id(tensor))
        captured: Any
        if tensor.dtype != tf.resource:
            captured = ir.constant(_array(tensor)) if tensor.dtype != tf.variant else None
        elif any(user.op.startswith("LookupTable") for user in users):
            captured = _table(node, tensor, users)
        elif variable is not None:
            name = unused_name(variable.name.removesuffix(":0"), taken)
            taken.add(name)
            captured = Variable(name, ir.weight(_array(variable), name))
        else:
            captured = None
        reason = "the function captures something other than a tensor, a variable or a table"
        captures[node] = (
            captured if captured is not None else Refused(Source(node, "Placeholder"), reason)
        )
    return captures


def _array(tensor: Any) -> Array:
    return np.array(tensor.numpy(), ir.STRING if tensor.dtype == tf.string else None)


def _user_finder(model: TfModel) -> Callable[[str | None, Ref], Iterator[TfNode]]:
    """Finds the ops that take a resource, in the main graph (None) or a function, through calls."""

    @functools.cache
    def consumers(function: str | None) -> dict[Ref, list[tuple[TfNode, int]]]:
        found = defaultdict(list)
        for node in (model.functions[function] if function else model.graph).nodes.values():
            for position, ref in enumerate(node.inputs):
                found[ref].append((node, position - len(node.inputs)))
        return found

    def users(function: str | None, ref: Ref) -> Iterator[TfNode]:
        for node, from_end in consumers(function)[ref]:
            yield node
            if node.op == "Identity":
                yield from users(function, (node.name, 0))
            attrs = [x for a in node.attrs.values() for x in (a if isinstance(a, tuple) else [a])]
            for called in [node.op, *(x.name for x in attrs if isinstance(x, FunctionRef))]:
                arguments = model.functions[called].arguments if called in model.functions else []
                if len(arguments) >= -from_end:
                    yield from users(called, (arguments[from_end][0], 0))

    return users


def _table(name: str, handle: Any, users: list[TfNode]) -> Table | None:
    """A handle does not tell its table's types, but the ops that use it do."""
    typed = (
        (user.attrs[keys], user.attrs[values])
        for user in users
        for keys, values in (("Tin", "Tout"), ("Tkeys", "Tvalues"))
        if user.op.startswith("LookupTable") and keys in user.attrs and values in user.attrs
    )
    types = next(typed, None)
    keys: Array
    if types is None:  # only its size is asked for
        keys = values = np.arange(int(tf.raw_ops.LookupTableSizeV2(table_handle=handle)))
    else:
        key_type, value_type = map(tf.as_dtype, types)
        exported = tf.raw_ops.LookupTableExportV2(
            table_handle=handle, Tkeys=key_type, Tvalues=value_type
        )
        keys, values = map(_array, exported)
        if keys.ndim > 1:
            if keys.shape[1] != 1:
                return None
            keys, values = _used_buckets(handle, keys[:, 0], values)
    table = Table(name, None, keys.dtype, values.dtype)
    table.fill(keys, values)
    return table


def _used_buckets(handle: Any, keys: Array, values: Array) -> tuple[Array, Array]:
    """A dense table exports every bucket, but will not look up the keys that mark free ones."""

    def accepts(some: Array, default: Array) -> bool:
        queries = tf.constant(some, tf.as_dtype(keys.dtype))
        try:
            tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=queries, default_value=default)
        except tf.errors.InvalidArgumentError:
            return False
        return True

    def accepted(positions: Array) -> Array:
        if accepts(keys[positions], values[0, ...]):
            return positions
        halves = np.array_split(positions, 2)
        return np.concatenate([*map(accepted, halves)]) if len(positions) > 1 else positions[:0]

    if accepts(keys[:0], values[0, 0, ...]):  # scalars are exported as vectors of one
        values = values[:, 0]
    used = accepted(np.unique(keys, return_index=True)[1])
    return keys[used], values[used]
