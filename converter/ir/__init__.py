"""The intermediate graph, and the vocabulary in which lowerings build it.

Inside `Builder.active()`, calling a core op emits a node and gives back Values:

    with Builder().active() as builder:
        x = builder.input(TensorType(FLOAT32, (None, 4)))
        graph = builder.finish([ir.reduce_sum(ir.exp(x) * 2.0, 1)[:, None]])

Python numbers and lists become constants, and what is already known is folded on the spot.
The core ops are in `ops/`, and compositions of them in `compose`. Host ops are reached through
their modules: `ir.text`, `ir.tokenizers`, `ir.records`, `ir.messages` and `ir.serialized`.
"""

# ruff: noqa: F401, F403
from sparsejit.converter.ir import syntax
from sparsejit.converter.ir.builder import Builder, as_value, constant, current, weight
from sparsejit.converter.ir.compose import *
from sparsejit.converter.ir.graph import (
    Graph,
    Module,
    NeedsStatic,
    Node,
    Source,
    Spec,
    Value,
    part_names,
)
from sparsejit.converter.ir.op import OPS, Op
from sparsejit.converter.ir.ops import (
    columns,
    layers,
    messages,
    records,
    serialized,
    text,
    tokenizers,
    trees,
    words,
)
from sparsejit.converter.ir.ops.control import (
    branch,
    check,
    custom,
    host_custom,
    join_branches,
    loop,
)
from sparsejit.converter.ir.ops.elementwise import *
from sparsejit.converter.ir.ops.indexing import (
    gather,
    gather_elements,
    gather_nd,
    nonzero,
    scatter_nd,
    unique,
)
from sparsejit.converter.ir.ops.linear import conv, matmul, pool, random
from sparsejit.converter.ir.ops.reductions import (
    arg_reduce,
    cumulative,
    search_sorted,
    softmax,
    top_k,
)
from sparsejit.converter.ir.ops.shapes import (
    broadcast_to,
    concat,
    ensure_shape,
    expand_dims,
    iota,
    pad,
    reshape,
    shape,
    slice_axis,
    squeeze,
    tile,
    transpose,
)
from sparsejit.converter.ir.ops.sparse import (
    embedding_bag,
    sparse_fill_empty_rows,
    sparse_product,
    sparse_reorder,
    sparse_reshape,
    sparse_to_dense,
)
from sparsejit.converter.ir.ops.tables import unpack_bytes, widening_bag
from sparsejit.converter.ir.types import *
from sparsejit.converter.ir.validation import validate
