"""A custom op as a step of a host stage: there every size is known, so it can have exact ones."""

from jax_kernels.runtime.calling.pool import DeviceStage
from jax_kernels.runtime.devices.placement import Weights
from jax_kernels.runtime.options import Options
from jax_kernels.runtime.staging.context import NeedsHost
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Array, Graph, Node, Source, Value
from sparsejit.converter.ir.sizes import Symbols


class CustomStep:
    """The node alone, as a family of programs."""

    def __init__(self, node: Node, weights: Weights, options: Options) -> None:
        self._source = node.source
        self._fed = [i for i, x in enumerate(node.inputs) if x.data is None]
        operands = tuple(Value(x.type) if x.data is None else x for x in node.inputs)
        outputs = tuple(Value(x.type) for x in node.outputs)
        # It has no source, since the host stage says where an error comes from.
        alone = Node(node.op, operands, node.attrs, outputs, Source())
        graph = Graph([operands[i] for i in self._fed], [alone], list(outputs))
        symbols = Symbols()
        symbols.visit(outputs)
        self.stage = DeviceStage(graph, weights, options, symbols, direct=False)

    def __call__(self, *operands: Array) -> tuple[Array, ...]:
        inputs = [operands[i] for i in self._fed]
        batch = min((len(x) for x in inputs if x.ndim and x.size), default=1)
        try:
            return tuple(self.stage(inputs, batch))
        except NeedsHost:
            raise ModelError(f"{self._source}: a sparse input has too many axes") from None
