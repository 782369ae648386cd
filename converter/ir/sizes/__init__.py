"""What can be told about sizes without knowing them. All of it holds of requests that succeed.

Sizes travel through a graph as small integer tensors. A `Tracker` follows those element by
element, by the rules that each core op declares. Trackers differ in what an element is:

| Tracker | An element is | So that |
|---|---|---|
| `Numbers` | an int, or None | the builder's types keep the 8 of `reshape(x, [batch, 8])` |
| `Symbols` | an int, or where it first appears | passes and the runtime see equal sizes |
| the runtime's | a polynomial | a padded program can compute with lengths |
"""

from sparsejit.converter.ir.sizes.arithmetic import Arithmetic, Element
from sparsejit.converter.ir.sizes.sources import SIZE_DTYPES, size_values
from sparsejit.converter.ir.sizes.symbols import NewSize, Symbol, Symbols, Token, size_origin
from sparsejit.converter.ir.sizes.tracking import MOST_ELEMENTS, Numbers, Tracker

__all__ = [
    "MOST_ELEMENTS",
    "SIZE_DTYPES",
    "Arithmetic",
    "Element",
    "NewSize",
    "Numbers",
    "Symbol",
    "Symbols",
    "Token",
    "Tracker",
    "size_origin",
    "size_values",
]
