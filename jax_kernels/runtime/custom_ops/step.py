"""A custom op as a step of a host stage: there every size is known, so it can have exact ones."""

import functools

from jax_kernels.runtime import forks
from jax_kernels.runtime.calling.pool import Pool
from jax_kernels.runtime.compiling.compiler import Compiler
from jax_kernels.runtime.devices.placement import Weights
from jax_kernels.runtime.options import Options
from jax_kernels.runtime.sizes.batch import BatchAxis
from jax_kernels.runtime.sizes.kinds import SizeReader
from jax_kernels.runtime.staging.context import NeedsHost
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Array, Graph, Node, Source, Value
from sparsejit.converter.ir.sizes import Symbols


class CustomStep:
    """The node alone, with a pool of its own."""

    def __init__(self, node: Node, weights: Weights, options: Options, compiler: Compiler) -> None:
        self._source = node.source
        self._fed = [i for i, x in enumerate(node.inputs) if x.data is None]
        operands = tuple(Value(x.type) if x.data is None else x for x in node.inputs)
        outputs = tuple(Value(x.type) for x in node.outputs)
        # It has no source, since the host stage says where an error comes from.
        alone = Node(node.op, operands, node.attrs, outputs, Source())
        graph = Graph([operands[i] for i in self._fed], [alone], list(outputs))
        symbols = Symbols()
        self._batch_axis = BatchAxis(graph, symbols)
        sizes = SizeReader(graph, _no_step, symbols, self._batch_axis.tokens)
        self._pool = Pool(graph, sizes, _no_step, weights, options, compiler)

    def __call__(self, *operands: Array) -> tuple[Array, ...]:
        forks.require_jax()
        inputs = [operands[i] for i in self._fed]
        try:
            return tuple(self._pool(inputs, functools.partial(self._batch_axis, inputs)))
        except NeedsHost:
            raise ModelError(f"{self._source}: a sparse input has too many axes") from None


def _no_step(node: Node) -> None:
    return None
