"""An estimate of what a program costs, as a polynomial in its capacities.

Choices rest on it rather than on a clock, so the same requests always meet the same programs.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsejit.converter.ir import Array

# One decision of a trace: the number of its node, its purpose, and which of the node's it is.
Site = tuple[int, str, int]
Key = int | Site  # whatever has a capacity: a place or a site


@dataclass(frozen=True, eq=False)
class Work:
    keys: tuple[Key, ...]
    factors: Array  # [terms, degree]: positions in `keys`, with len(keys) for "none"
    nanoseconds: Array  # [terms]
    bytes: Array  # [terms]: of all the tensors, as if none were fused away or freed

    def vector(self, lengths: Mapping[Key, int]) -> Array:
        return np.array([lengths[key] for key in self.keys], np.float64)

    def time(self, lengths: Array) -> Any:
        """Nanoseconds with these capacities, which run along the last axis."""
        return self._terms(lengths) @ self.nanoseconds

    def memory(self, lengths: Array) -> Any:
        return self._terms(lengths) @ self.bytes

    def _terms(self, lengths: Array) -> Array:
        values = np.ones((*lengths.shape[:-1], len(self.keys) + 1))
        np.maximum(lengths, 1, out=values[..., :-1])
        terms: Array = values[..., self.factors].prod(-1)
        return terms
