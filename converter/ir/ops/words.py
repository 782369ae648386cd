"""Finding the words of UTF-8 text. `jax_kernels.host` runs this."""

from typing import Any

from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir.graph import Value
from sparsejit.converter.ir.op import core_op
from sparsejit.converter.ir.ops.elementwise import shared_dtype
from sparsejit.converter.ir.sizes import NewSize, Symbols, Tracker
from sparsejit.converter.ir.sizes.rules import Dims
from sparsejit.converter.ir.types import INT64, STRING, TensorType


@core_op()
def find_tokens(
    x: Value, *, patterns: tuple[bytes, ...], between: bool, shortest: int
) -> tuple[TensorType, ...]:
    """A vector to a sparse matrix of tokens, of at least `shortest` characters each.

    Each RE2 pattern in turn cuts up the tokens so far, into its leftmost longest matches or else
    what lies `between` them. With no pattern, each character is a token.
    """
    shared_dtype("find_tokens", x, kinds="s")
    if not 1 <= shortest < (2**31 if patterns else 2):
        raise ModelError(f"the shortest token cannot have {shortest} characters")
    return TensorType(INT64, (None, 2)), TensorType(STRING, (None,)), TensorType(INT64, (2,))


@find_tokens.dims_rule
def _(symbols: Symbols, x: Value, **_: Any) -> list[Dims]:
    tokens = NewSize()
    return [(tokens, 2), (tokens,), None]


@find_tokens.elements_rule
def _(tracker: Tracker, x: Value, **_: Any) -> list[Dims]:
    return [None, None, (tracker.length(x), None)]
