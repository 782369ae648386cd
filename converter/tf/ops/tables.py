"""Lookup tables. Once loaded, a table is two constants, and a lookup is a search and a gather."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsejit.converter import ir, remedies
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Array, Value
from sparsejit.converter.lookup import key_positions, last_of_each
from sparsejit.converter.lowering import Refused, Unsupported
from sparsejit.converter.tf.frames import Site
from sparsejit.converter.tf.handles import Resource, as_tensor
from sparsejit.converter.tf.ops.variables import shared_resource
from sparsejit.converter.tf.registry import lowers, refuse
from sparsejit.converter.tf.vocabulary import read_vocabulary


@dataclass(eq=False)
class Table(Resource):
    """Its contents are (keys, values): distinct keys, and integer ones sorted."""

    key_dtype: Any = ir.STRING
    value_dtype: Any = ir.INT64
    mutable: bool = False
    reserved_keys: tuple[Any, ...] = ()  # what marks the unused buckets of a dense table

    @property
    def is_settled(self) -> bool:
        """An immutable table keeps what it was first given."""
        return not self.mutable and self.contents is not None

    def fill(self, keys: Array, values: Array) -> None:
        if keys.dtype != self.key_dtype or values.dtype != self.value_dtype:
            raise ModelError(f"table '{self.name}' is given keys or values of another type")
        if keys.dtype != ir.STRING and not ir.is_integer(keys.dtype):
            raise Unsupported(f"keys of type {keys.dtype}")
        if self.reserved_keys:
            keys = keys.reshape(len(keys))
            values = values.reshape(len(keys), *self.entries()[1].dims[1:])
            used = ~np.isin(keys, np.array(self.reserved_keys, keys.dtype))
            keys, values = keys[used], values[used]
        if values.shape[: keys.ndim] != keys.shape:
            raise ModelError(f"table '{self.name}' has {keys.size} keys but {values.size} values")
        keys, values = keys.reshape(-1), values.reshape(keys.size, *values.shape[keys.ndim :])
        kept, winner = last_of_each(keys)
        if not self.mutable and len(kept) < len(keys) and (values[winner] != values).any():
            key = keys[(values[winner] != values).argmax()]
            raise ModelError(f"table '{self.name}' has two values for the key {key!r}")
        if not self.is_settled:
            self.contents = ir.constant(keys[kept]), ir.constant(values[kept])
        elif len(kept) != self.entries()[0].dim(0):  # all that TensorFlow compares
            raise ModelError(f"table '{self.name}' is initialised twice, with different data")

    def entries(self) -> tuple[Value, Value]:
        entries: tuple[Value, Value] | Refused = self.get()
        if isinstance(entries, Refused):
            raise Unsupported(f"table '{self.name}' could not be loaded: {entries.error({})}")
        return entries


_SHARING = ["use_node_name_sharing"]


@lowers("HashTable", "HashTableV2", "AnonymousHashTable", ignore=_SHARING)
def hash_table(
    site: Site,
    *,
    key_dtype: np.dtype,
    value_dtype: np.dtype,
    container: str = "",
    shared_name: str = "",
) -> Table:
    def create(name: str) -> Table:
        return Table(name, None, key_dtype, value_dtype)

    return shared_resource(site, "table", container, shared_name, create)


@lowers(
    *(
        f"Mutable{kind}{version}"
        for kind in ("HashTable", "HashTableOfTensors", "DenseHashTable")
        for version in ("", "V2")
    ),
    ignore=[*_SHARING, "initial_num_buckets", "max_load_factor"],
)
def mutable_table(
    site: Site,
    *reserved_keys: Any,
    key_dtype: np.dtype,
    value_dtype: np.dtype,
    value_shape: tuple[int, ...] = (),
    container: str = "",
    shared_name: str = "",
) -> Table:
    if any(as_tensor(key).shape != () for key in reserved_keys):
        raise Unsupported("keys that are vectors")
    if unrestored := site.state.model.unrestored_table():
        raise Unsupported(
            f"the checkpoint holds a mutable table ({unrestored}), but the model has no op to "
            "restore it. Save it without experimental_skip_saver"
        )

    def create(name: str) -> Table:
        empty = np.empty(0, key_dtype), np.empty((0, *value_shape), value_dtype)
        reserved = tuple(site.evaluate(key).item() for key in reserved_keys)
        return Table(name, tuple(map(ir.constant, empty)), key_dtype, value_dtype, True, reserved)

    return shared_resource(site, "table", container, shared_name, create)


@lowers("InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2")
def import_entries(site: Site, table: Table, keys: Any, values: Any) -> None:
    site.require_loading()
    table.fill(site.evaluate(keys), site.evaluate(values))


@lowers("LookupTableInsert", "LookupTableInsertV2")
def insert_entries(site: Site, table: Table, keys: Any, values: Any) -> None:
    site.require_loading()
    old_keys, old_values = (entry.static() for entry in table.entries())
    added = site.evaluate(values).reshape(-1, *old_values.shape[1:])
    table.fill(np.append(old_keys, site.evaluate(keys)), np.concatenate([old_values, added]))


@lowers("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
def import_text_file(
    site: Site,
    table: Table,
    filename: Any,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: bytes = b"\t",
    offset: int = 0,
) -> None:
    site.require_loading()
    if table.is_settled:
        return
    text = site.state.model.read_asset(site.evaluate_strings(filename).item())
    columns = [(key_index, table.key_dtype), (value_index, table.value_dtype)]
    table.fill(*read_vocabulary(text, columns, vocab_size, delimiter, offset))


@lowers("LookupTableSize", "LookupTableSizeV2")
def table_size(table: Table) -> Value:
    return ir.dim(table.entries()[0], 0)


@lowers("LookupTableExport", "LookupTableExportV2")
def export_entries(table: Table) -> tuple[Value, Value]:
    if table.reserved_keys:
        raise Unsupported("exporting the buckets of a dense table")
    return table.entries()


@lowers("LookupTableFind", "LookupTableFindV2")
def find(table: Table, queries: Value, default: Value) -> Value:
    keys, values = table.entries()
    positions = key_positions(keys, queries)
    entries = values.static()
    if default.constant is not None and default.shape == entries.shape[1:]:
        if default.shape == () and default.constant.item() == -1 and _counts_up(entries):
            return ir.cast(positions, values.dtype)
        # A missing key has position -1, which wraps round to the default.
        extended = np.concatenate([entries, default.constant[None]])
        return ir.gather(extended, positions, out_of_range="wrap")
    found = ir.expand_dims(positions >= 0, axes=range(-entries.ndim + 1, 0))
    return ir.select(found, ir.gather(values, positions, out_of_range="zero"), default)


def _counts_up(entries: Array) -> bool:
    return ir.is_integer(entries.dtype) and np.array_equal(entries, np.arange(len(entries)))


refuse(remedies.CHANGES_A_TABLE, "LookupTableRemoveV2")
