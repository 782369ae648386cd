"""A model on several devices: large tables split by rows over "model", the batch over "data"."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jax_kernels import padded
from jax_kernels.padded import repeatable
from jax_kernels.padded.operands import along_rows, only, prefix
from jax_kernels.runtime.devices.placement import Weights
from jax_kernels.runtime.sizes.polynomials import Extent, Size
from jax_kernels.runtime.staging.tensor import Tensor, reads_rows
from sparsejit.converter import ir
from sparsejit.converter.errors import Error
from sparsejit.converter.ir import Array, Graph, Value
from sparsejit.converter.ir.builder import is_small_table

_SMALLEST_SHARDED = 1 << 10  # bytes; below this, the exchange costs more than the copies


class MeshWeights(Weights):
    def __init__(self, mesh: Mesh, graph: Graph) -> None:
        if others := set(mesh.axis_names) - {"data", "model"}:
            raise Error(
                f"a mesh may have the axes 'data' and 'model', not {sorted(map(str, others))}"
            )
        super().__init__(mesh.devices.flat[0])
        # Rebuilt, so that the compiler places everything that is not placed here.
        self.mesh = Mesh(mesh.devices, mesh.axis_names)
        self.sharding = NamedSharding(self.mesh, PartitionSpec())
        self.devices, self.is_plain_cpu = list(mesh.devices.flat), False
        self.arrangement = f"{mesh.axis_names} {mesh.device_ids.tolist()}"
        self.smallest_bucket = self.mesh.shape.get("data", 1)
        looked_up = [node.inputs[0] for node in graph.walk() if reads_rows(node)]
        self._tables = {x for x in looked_up if _is_large_table(x) and "model" in self.mesh.shape}

    def argument_type(self, value: Value) -> Any:
        return self.on_device(value)

    def _place(self, value: Value) -> Any:
        if value not in self._tables:
            return super()._place(value)
        table, shards = value.static(), self.mesh.shape["model"]
        rows = -(-len(table) // shards)

        def shard(index: Any) -> Array:
            own = table[index[0]]
            spare = [(0, rows - len(own))] + [(0, 0)] * (table.ndim - 1)
            return own if len(own) == rows else np.pad(own, spare)

        by_rows = NamedSharding(self.mesh, PartitionSpec("model"))
        return jax.make_array_from_callback((rows * shards, *table.shape[1:]), by_rows, shard)

    def tensors(self, values: Sequence[Value], arguments: Sequence[Any]) -> dict[Value, Tensor]:
        tensors = super().tensors(values, arguments)
        for value in self._tables.intersection(values):
            tensors[value].dims = value.static().shape
            tensors[value].row_shards = RowShards(self.mesh)
        return tensors

    def placing(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def spread(self, data: Any, dims: Sequence[Extent]) -> Any:
        if not dims or not isinstance(dims[0], Size):
            return data
        return lax.with_sharding_constraint(
            data, NamedSharding(self.mesh, _by_data(self.mesh, data))
        )


def _is_large_table(x: Value) -> bool:
    holds_floats = ir.is_float(x.dtype) or is_small_table(x)
    return x.data is not None and holds_floats and x.data.nbytes >= _SMALLEST_SHARDED


def _by_data(mesh: Mesh, entries: Any) -> PartitionSpec:
    splits = "data" in mesh.shape and entries.ndim and len(entries) % mesh.shape["data"] == 0
    return PartitionSpec("data") if splits else PartitionSpec()


def _largest(bag: Any, rows: Any, capacity: int, mine: Any, axes: Any) -> Any:
    """A "max" bag of every device's entries. `pmax` may drop a NaN, so those are counted."""
    own, _ = bag(combiner="max")
    counts = jax.ops.segment_sum(mine.astype(np.int64), jnp.where(mine, rows, -1), capacity)
    largest = lax.pmax(jnp.where(along_rows(counts > 0, own), own, -np.inf), axes)
    largest = jnp.where(lax.psum(jnp.isnan(own).astype(np.int32), axes) > 0, np.nan, largest)
    return only(lax.psum(counts, axes) > 0, largest)


@dataclass(frozen=True)
class RowShards:
    """Each device looks up the rows that it holds, and the partial results are summed."""

    mesh: Mesh

    def gather(self, table: Any, ids: Any) -> Any:
        def local(rows: Any, ids: Any) -> Any:
            own = ids - lax.axis_index("model").astype(np.int64) * len(rows)
            found = jnp.take(rows, own, 0, mode="clip")
            mine = lax.broadcast_in_dim(
                (own >= 0) & (own < len(rows)), found.shape, range(ids.ndim)
            )
            return lax.psum(jnp.where(mine, found, 0), "model")

        entries = _by_data(self.mesh, ids)
        return self._on_each(local, (PartitionSpec("model"), entries), entries)(
            table, jnp.asarray(ids)
        )

    def embedding_bag(
        self,
        table: Any,
        ids: Any,
        rows: Any,
        capacity: int,
        count: Any,
        *,
        num_rows: Any,
        table_rows: Any,
        weights: Any,
        keep: Any,
        combiner: str,
        widen: bool,
    ) -> tuple[Any, Any]:
        """`padded.embedding_bag`, on a table that is split."""
        present = prefix(count, len(ids)) if keep is None else prefix(count, len(ids)) & keep
        dtype = ir.FLOAT32 if widen else table.dtype
        wide = np.promote_types(dtype, np.float32)
        weights = jnp.ones(len(ids), dtype) if weights is None else weights
        entries = _by_data(self.mesh, ids)

        def local(shard: Any, ids: Any, rows: Any, weights: Any, present: Any) -> Any:
            own = ids - lax.axis_index("model").astype(np.int64) * len(shard)
            mine = present & (own >= 0) & (own < len(shard))
            bag = functools.partial(
                padded.embedding_bag, shard, own, rows, capacity, keep=mine, widen=widen
            )
            if combiner == "max":
                return _largest(bag, rows, capacity, mine, ("model", *entries))
            sums, _ = bag(weights=weights)
            return lax.psum(sums.astype(wide), ("model", *entries))

        specs = (PartitionSpec("model"), *[entries] * 4)
        sums = self._on_each(local, specs, PartitionSpec())(table, ids, rows, weights, present)
        # A table with no columns costs nothing, and is enough to check the ids and the rows.
        outline = jnp.zeros((table_rows, 0), table.dtype)
        _, status = padded.embedding_bag(
            outline, ids, rows, capacity, num_rows=num_rows, keep=present
        )
        if combiner in ("mean", "sqrtn"):
            terms = only(present, weights).astype(wide) ** (1 if combiner == "mean" else 2)
            totals = repeatable.segment_sum(terms, jnp.where(present, rows, -1), capacity)
            totals = totals if combiner == "mean" else jnp.sqrt(totals)
            sums = only(totals != 0, sums / along_rows(totals, sums))
        return sums.astype(dtype), status

    def _on_each(self, local: Any, inputs: Any, output: PartitionSpec) -> Any:
        return jax.shard_map(
            local, mesh=self.mesh, in_specs=inputs, out_specs=output, check_vma=False
        )
