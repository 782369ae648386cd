"""Variables and tables. Each case is a SavedModel that restores or fills one, and reads it."""

from typing import Any

import numpy as np
import tensorflow as tf

from sparsejit.conformance.suites.generated.draws import Call, Draw, Table, through
from sparsejit.conformance.suites.generated.graphs import asset, disguise, raw_op, v1

_WORDS = np.array([b"a", b"b", b"ab", b"12", "é".encode()], object)


def _initialize_with(step: Any) -> None:
    v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, step)


def _variable(d: Draw) -> Call:
    dtype, shape = d.dtype("FI"), [d.number(1, 4)]
    value = d.fixed.values(shape, dtype)

    def function(x: Any) -> Any:
        if d.op == "Variable":
            reference = raw_op(d.op, shape=shape, dtype=dtype)
            _initialize_with(raw_op("Assign", reference, value).op)
            return x + reference
        if d.op in ("VariableV2", "Assign", "IsVariableInitialized"):
            variable = v1.Variable(value, use_resource=False)
            return x + variable, v1.is_variable_initialized(variable)
        handle = tf.Variable(value).handle
        with tf.control_dependencies([raw_op("DisableCopyOnRead", handle)]):
            read = raw_op("ReadVariableOp", handle, dtype=dtype)
        return x + read, raw_op("VariableShape", handle), raw_op("VarIsInitializedOp", handle)

    return through(function, d.tensor([d.size(), *shape], dtype))


def _table(d: Draw) -> Call:
    """The op under test makes, fills or reads the table, and others of its version do the rest."""
    version = "V2" if d.op.endswith("V2") else ""
    mutable = any(word in d.op for word in ("Mutable", "Insert", "Export"))
    from_file, dense, rows = "File" in d.op, "Dense" in d.op, "OfTensors" in d.op
    key_type = "string" if from_file else d.pick("string", "int64")
    value_type = "int64" if from_file else d.pick("int64", "float32")
    keys = _WORDS if key_type == "string" else np.array([3, -2, 0, (1 << 32) + 1, 2**63 - 1])
    values = d.fixed.values([len(keys), *[2] * rows], value_type)
    maker = d.op if d.op.startswith("Mutable") else f"{'Mutable' * mutable}HashTable{version}"
    filler = "LookupTableInsert" if mutable else "InitializeTable"
    filler = d.op if from_file or "Import" in d.op else filler + version

    def function(queries: Any, default: Any) -> Any:
        reserved = [b"<empty>", b"<deleted>"] if key_type == "string" else np.array([-77, -78])
        attrs: dict[str, Any] = {"value_shape": [2]} if rows else {}
        attrs |= {} if dense else {"key_dtype": key_type}
        table = raw_op(maker, *reserved[: 2 * dense], value_dtype=value_type, **attrs)
        if from_file:
            text = asset("".join(f"{key.decode()}\n" for key in keys))
            fill = raw_op(filler, table, text, key_index=-2, value_index=-1, offset=d.number(0, 2))
        else:
            fill = raw_op(filler, table, keys, values)
        _initialize_with(fill)
        found = raw_op(f"LookupTableFind{version}", table, queries, default)
        size = raw_op(f"LookupTableSize{version}", table)
        if "Export" not in d.op:
            return found, size
        exported = raw_op(d.op, table, Tkeys=key_type, Tvalues=value_type)
        return found, tf.sort(exported[1])  # a table's order is unspecified

    absent = [b"", b"A"] if key_type == "string" else [1, -1, (1 << 32) + 3]
    queries = d.among(d.shape(int(dense), 1 if dense else 2), [*keys, *absent], keys.dtype)
    return through(function, queries, d.tensor([2] * rows, value_type))


def _table_that_a_session_cannot_hold(d: Draw) -> Call:
    """An anonymous table lasts for one run, and the first dense table's kernel fails to start."""
    types = {"key_dtype": "string", "value_dtype": "float32"}
    values = d.fixed.values([len(_WORDS)])

    def function(queries: Any) -> Any:
        table = raw_op("HashTableV2", **types)
        raw_op("InitializeTableV2", table, _WORDS, values)
        disguise(table.op, d.op, [tf.constant("<empty>")] * ("Dense" in d.op), **types)
        return raw_op("LookupTableFindV2", table, queries, -1.0)

    return through(function, d.tensor(d.shape(), "string"))


def _asset_file(d: Draw) -> Call:
    text = d.pick("", "a", "a\nb\n", "é\0 12\r\n")

    def function(x: Any) -> Any:
        contents = raw_op("ReadFile", asset(text))
        return contents, tf.strings.join([x, contents])

    return through(function, d.tensor(d.shape(), "string"))


CASES: Table = {
    "ReadFile": _asset_file,
    """Variable VariableV2 Assign IsVariableInitialized VarHandleOp ReadVariableOp VariableShape
    VarIsInitializedOp DisableCopyOnRead AssignVariableOp RestoreV2""": _variable,
    "AnonymousHashTable MutableDenseHashTable": _table_that_a_session_cannot_hold,
    "MutableDenseHashTableV2": _table,
    **{
        f"{op} {op}V2": _table
        for op in (
            *("HashTable", "MutableHashTable", "MutableHashTableOfTensors"),
            *("InitializeTable", "InitializeTableFromTextFile"),
            *(f"LookupTable{verb}" for verb in ("Import", "Insert", "Size", "Export", "Find")),
        )
    },
}
