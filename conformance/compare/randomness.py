"""Which outputs cannot be compared because they are drawn at random. The oracle decides."""

from collections.abc import Callable, Collection

from sparsejit.conformance.compare.answers import Answer
from sparsejit.conformance.compare.comparison import Rules, compare_outputs

# A fair coin shows one side this often by a chance of one in a million.
_MOST_REPEATS = 20


def varying_outputs(
    suspects: Collection[str], first: Answer, again: Callable[[], Answer], rules: Rules
) -> set[str]:
    """Those of `suspects` on which the oracle parts from its first answer by more than rounding.

    A worker keeps its model loaded, so an op with a seed moves on along its stream too.
    """
    left = {name for name in suspects if name in first.outputs}
    found: set[str] = set()
    for _ in range(_MOST_REPEATS):
        if found == left:
            break
        if (other := again()).status == "answered":
            differences = compare_outputs(other.outputs, first.outputs, rules)
            found |= left & {each.output for each in differences if each.fault}
    return found
