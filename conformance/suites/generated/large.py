"""Large requests, from the generators of the small ones.

XLA hands a tensor to its library kernels from about 4,096 elements, and our C++ shares work among
threads from a megabyte. Values stay multiples of a quarter, whose sums are exact in any order, so
the tolerances are those of the small cases.
"""

import math
import random
import re
from collections.abc import Callable, Collection, Sequence

import numpy as np

from sparsejit.conformance.suites.generated.draws import Draw, Shape, Size
from sparsejit.conformance.suites.generated.recipes import USUAL_SIZE, Recipe
from sparsejit.converter import ir
from sparsejit.converter.ir import Array

_LIBRARY, _BETWEEN, _THREADED = 1 << 14, 1 << 17, 1 << 20  # elements, in and out together
# What may be lowered to a C++ kernel.
_NATIVE = re.compile(r"Sparse|Gather|Segment|Unique|Where|CSR|lookup|segments")
# Strings are made one by one, and a loop may turn once for each row.
_SLOW = re.compile(r"String|Parse|Decode|Encode|Regex|Join|Substr|Cross|Serial|SetOp|LSTM|control")
# Of an axis, where memory grows with its square and no input or output shows that.
_LONGEST = {"sparse": 300, "SparseMatrixSparseMatMul": 1000, "SparseMatrixNNZ": 1000}
_LONGEST_AXIS = 1 << 21
# TensorFlow sums 16-bit floats in 16 bits, so on long sums it is no reference.
_SUMMING = re.compile(r"Sum|Mean|SqrtN|Softmax|MatMul|Scatter(Nd|Add|Sub)")
# What TensorFlow makes of a NaN here is an accident of its kernel: of the order of its comparisons,
# of a cast that C++ leaves undefined, or of a product with a matrix of zeros.
_FINITE_ONLY = re.compile(
    r"TopK(V2)?$|NthElement|Bound|RandomShuffle|MaxPool|SparseReduceMax|CumulativeLogsumexp"
    r"|LRN|^Cast|RaggedRange|^dense|^control|ranking"
)
_NOT_FINITE = (math.nan, math.inf, -math.inf, math.nan)
_FEWEST_TO_SPOIL = 64  # elements
_PLAIN = {"f": "float32", "i": "int64", "b": "bool"}


def elements_for(recipe: Recipe) -> int:
    """How large the graph is that goes with this small one."""
    if _SLOW.search(recipe.name):
        return _LIBRARY
    if _NATIVE.search(recipe.name) and recipe.number % 2 == 0:
        return _THREADED
    chance = random.Random(f"{recipe.title} {recipe.seed}")
    return chance.choices((_LIBRARY, _BETWEEN, _THREADED), (5, 4, 1))[0]


def timed_recipe(op: str, seed: int) -> Recipe:
    """One plain request of about a million elements, or fewer where each is slow to make."""
    elements = _BETWEEN if _SLOW.search(op) else _THREADED
    return Recipe("ops", op, seed, 0, requests=1, elements=elements, plain_types=True)


def size_for(recipe: Recipe, elements_at: Callable[[int], int]) -> int:
    """The length of the long axes that gives the recipe's elements, or 0 if none comes near."""
    longest = _LONGEST.get(recipe.name, _LONGEST_AXIS)
    size, count, degree = 8, elements_at(8), 4.0
    while 0 < count < recipe.elements and size < longest:
        growth = min(max((1.1 * recipe.elements / count) ** (1 / degree), 1.2), 8)
        larger = min(math.ceil(size * growth), longest)
        if not (more := elements_at(larger)):
            break
        degree = max(math.log(more / count) / math.log(larger / size), 1)
        size, count = larger, more
    return size if count >= min(recipe.elements, _LIBRARY) // 4 else 0


class LargeDraw(Draw):
    """A valid request whose axes are `largest` long, or a root of that.

    A `rough` one has the same sizes, but a few NaNs and infinities, and maybe unsorted entries.
    """

    _special = tuple(filter(math.isfinite, Draw._special))

    def __init__(
        self,
        op: str,
        seed: Sequence[int],
        largest: int,
        rough: bool,
        omitted: Collection[int],
        kernel_dtypes: Callable[[str, str], Collection[str]],
    ) -> None:
        def dtypes(op: str, attr: str) -> Collection[str]:
            short = {"float16", "bfloat16"} if _SUMMING.search(op) else set()
            return {*kernel_dtypes(op, attr)} - short

        super().__init__(op, seed, 0, largest, None, omitted, dtypes)
        self._rough = rough
        self._lengths, self._spoiling = (np.random.default_rng([*seed, n]) for n in (2, 3))

    @property
    def fixed(self) -> Draw:
        twin = super().fixed
        assert isinstance(twin, LargeDraw)
        twin.largest, twin._rough = USUAL_SIZE, False
        return twin

    def size(self, least: int = 0) -> Size:
        power = self._lengths.choice([1, 1, 1, 0.5, 0.25])
        return Size(max(round(self.largest**power), least, 2))

    def values(self, shape: Shape, dtype: str = "float32", wild: bool = False) -> Array:
        values = super().values(shape, dtype, wild)
        spoils = self._rough and ir.is_float(values.dtype) and not _FINITE_ONLY.search(self.op)
        if spoils and values.size >= _FEWEST_TO_SPOIL:
            # Few, so that most sums stay finite.
            values.flat[self._spoiling.integers(values.size, size=len(_NOT_FINITE))] = _NOT_FINITE
        return values

    def _untidy(self) -> bool:
        """Most ops reject an untidy tensor or pass it on, and then its NaNs would show nothing."""
        return self._rough and ("Reorder" in self.op or bool(self._spoiling.integers(2)))


class PlainDraw(LargeDraw):
    """For timing: in the types that models use most, and with all dynamic axes equally long."""

    def size(self, least: int = 0) -> Size:
        return Size(max(self.largest, least))

    def dtype(self, kinds: str = "fiubs", attr: str = "T") -> str:
        allowed = self._kernel_dtypes(self.op, attr)
        plain = (name for kind, name in _PLAIN.items() if kind in kinds.lower() and name in allowed)
        return next(plain, None) or super().dtype(kinds, attr)
