"""RNN, GRU and LSTM."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.onnx.operands import choose, require_choice
from sparsejit.converter.onnx.ops import activations as functions
from sparsejit.converter.onnx.ops.control import row
from sparsejit.converter.onnx.registry import lowers
from sparsejit.converter.onnx.scope import Site
from sparsejit.converter.onnx.turns import Turn, fill_turns

Activation = Callable[[Value], Value]

# Each function, and the parameters that it takes from `activation_alpha` and `activation_beta`.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[str, ...]]] = {
    "relu": (functions.relu, ()),
    "tanh": (ir.tanh, ()),
    "sigmoid": (ir.sigmoid, ()),
    "softsign": (functions.softsign, ()),
    "softplus": (functions.softplus, ()),
    "leakyrelu": (functions.leaky_relu, ("alpha",)),
    "thresholdedrelu": (functions.thresholded_relu, ("alpha",)),
    "elu": (functions.elu, ("alpha",)),
    "hardsigmoid": (functions.hard_sigmoid, ("alpha", "beta")),
    "affine": (lambda x, *, alpha, beta: x * alpha + beta, ("alpha", "beta")),
    "scaledtanh": (lambda x, *, alpha, beta: ir.tanh(x * beta) * alpha, ("alpha", "beta")),
}
# The default activations and the number of gates.
_KINDS = {
    "RNN": (("tanh",), 1),
    "GRU": (("sigmoid", "tanh"), 3),
    "LSTM": (("sigmoid", "tanh", "tanh"), 4),
}


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. Each method takes `x`, the step's input times W plus its bias."""

    recurrence: Value
    bias: Value | None  # of the recurrence
    peepholes: Value | None
    activations: Sequence[Activation]
    size: int
    clip: float | None
    variant: bool  # GRU's linear_before_reset, or LSTM's input_forget

    def _activate(self, which: int, x: Value) -> Value:
        return self.activations[which](
            x if self.clip is None else ir.clip(x, -self.clip, self.clip)
        )

    def _recur(self, hidden: Value, first: int = 0, last: int | None = None) -> Value:
        gates = slice(first * self.size or None, last and last * self.size)
        product = ir.matmul(hidden, self.recurrence[gates], transpose_b=True)
        return product if self.bias is None else product + self.bias[gates]

    def _split(self, x: Value, count: int) -> list[Value]:
        return [x[..., i * self.size : (i + 1) * self.size] for i in range(count)]

    def rnn(self, x: Value, hidden: Value) -> list[Value]:
        return [self._activate(0, x + self._recur(hidden))]

    def gru(self, x: Value, hidden: Value) -> list[Value]:
        inputs = self._split(x, 3)
        recurred = self._split(
            self._recur(hidden, 0, None if self.variant else 2), 2 + self.variant
        )
        update, reset = (self._activate(0, inputs[i] + recurred[i]) for i in (0, 1))
        carried = reset * recurred[2] if self.variant else self._recur(reset * hidden, 2)
        return [(1 - update) * self._activate(1, inputs[2] + carried) + update * hidden]

    def lstm(self, x: Value, hidden: Value, memory: Value) -> list[Value]:
        gates = self._split(x + self._recur(hidden), 4)

        def gate(which: int, seen: Value) -> Value:
            if self.peepholes is None:
                return self._activate(0, gates[which])
            return self._activate(0, gates[which] + self._split(self.peepholes, 3)[which] * seen)

        admit = gate(0, memory)
        keep = 1 - admit if self.variant else gate(2, memory)
        memory = keep * memory + admit * self._activate(1, gates[3])
        return [gate(1, memory) * self.activations[2](memory), memory]


def _activations(names: Sequence[str], **parameters: Iterator[float]) -> list[Activation]:
    chosen: list[Activation] = []
    for name in names:
        function, wanted = choose("activation", name.lower(), _ACTIVATIONS)
        given = {key: value for key in wanted if (value := next(parameters[key], None)) is not None}
        chosen.append(functools.partial(function, **given))
    return chosen


def _sweep(
    cell: Callable[..., list[Value]],
    inputs: Value,
    state: list[Value],
    lengths: Value | None,
    backward: bool,
) -> list[Value]:
    """The final state, then the hidden state of every step. Past its length a row gives zeros."""
    steps = ir.dim(inputs, 0)

    def step(number: Value, old: Sequence[Value]) -> Turn:
        time = steps - 1 - number if backward else number
        new = cell(row(inputs, time), *old)
        if lengths is None:
            return Turn(new, new[:1])
        live = (time < lengths)[:, None]
        kept = [ir.select(live, a, b) for a, b in zip(new, old, strict=True)]
        return Turn(kept, [ir.select(live, new[0], 0)])

    buffer = ir.zeros(ir.vector(steps, ir.shape(state[0])), inputs.dtype)
    *final, hidden = fill_turns(step, state, steps, [buffer])
    if lengths is not None:  # as in onnxruntime, an empty row ends as zeros
        final = [ir.select((lengths > 0)[:, None], x, 0) for x in final]
    return [ir.flip(hidden, 0) if backward else hidden, *final]


@lowers(*_KINDS)
def recurrent(
    site: Site,
    x: Value,
    kernel: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_hidden: Value | None = None,
    initial_memory: Value | None = None,
    peepholes: Value | None = None,
    *,
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    op = site.node.op
    require_choice("layout", layout, (0, 1))
    senses = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    backward = choose("direction", direction, senses)
    defaults, gates = _KINDS[op]
    each, sides = len(defaults), len(backward)
    names = activations or defaults * sides
    if len(names) not in (each * sides, each * 2):
        raise ModelError(f"it needs {each * sides} activations, not {len(names)}")
    chosen = _activations(names, alpha=iter(activation_alpha), beta=iter(activation_beta))
    size = recurrence.static_dim(2) if hidden_size is None else hidden_size
    width = gates * size
    kernel = ir.ensure_shape(kernel, shape=(sides, width, None))
    recurrence = ir.ensure_shape(recurrence, shape=(sides, width, size))
    bias = None if bias is None else ir.ensure_shape(bias, shape=(sides, 2 * width))
    x = ir.move_axis(ir.with_rank(x, 3), layout, 0)
    if lengths is not None:
        lengths = ir.broadcast_to(ir.int64(lengths), [ir.dim(x, 1)])
        fits = (lengths >= 0) & (lengths <= ir.dim(x, 0))
        ir.check(fits, lengths, message="sequence length {0} does not fit the input")
    results = []
    for side, is_backward in enumerate(backward):
        cell = _Cell(
            recurrence[side],
            None if bias is None else bias[side, width:],
            None if peepholes is None else peepholes[side],
            chosen[side * each :],
            size,
            clip,
            bool(input_forget or linear_before_reset),
        )
        inputs = ir.matmul(x, kernel[side], transpose_b=True)
        inputs = inputs if bias is None else inputs + bias[side, :width]
        state = [
            ir.broadcast_to(
                ir.zero(x.dtype) if given is None else ir.gather(given, side, axis=layout),
                [ir.dim(x, 1), size],
            )
            for given in (initial_hidden, initial_memory)[: 1 + (op == "LSTM")]
        ]
        results.append(_sweep(getattr(cell, op.lower()), inputs, state, lengths, is_backward))
    steps, *finals = zip(*results, strict=True)
    hidden = ir.move_axis(ir.stack(steps, 1), 2, 0) if layout else ir.stack(steps, 1)
    return [hidden, *(ir.stack(final, layout) for final in finals)]
