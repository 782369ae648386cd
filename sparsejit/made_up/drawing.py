"""Drawing one request. Whatever the graph leaves open is a choice, which a plan can change."""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sparsejit.converter import ir, limits
from sparsejit.converter.ir import Array, Spec
from sparsejit.converter.ir.graph import SPARSE_PARTS
from sparsejit.made_up import records
from sparsejit.made_up.hints import Hints

Choice = tuple[str, str]  # whose it is, and what it decides
Plan = Mapping[Choice, Any]
LARGEST_BATCH: Choice = ("", "largest batch")  # for a model that takes only so many rows

_LONGEST_ROW = 4
_WIDTH = 6
_MOST_CHOSEN_CELLS = 1 << 16  # in one row, along the axes that are not declared
_ID_RANGE = 50  # where nothing says more
_STRANGERS = (
    b"never-seen",
    b"",
    b"S\xc3\xa3o Paulo",
    b"UNKNOWN",
    b"a somewhat longer string than the others",
)
# The fewest and the most entries in a row.
_ROW_LENGTHS = ((0, _LONGEST_ROW), (1, _LONGEST_ROW), (0, 1), (1, 1), (2, 2))


class TooWide(Exception):
    """A plan's widths would make an input far larger than its declared shape does."""


class Draw:
    """One request. `options` then lists each choice that it met, with the default first."""

    def __init__(
        self,
        specs: Mapping[str, Spec],
        hints: Mapping[str, Hints],
        plan: Plan,
        batch: int,
        seed: Sequence[int],
    ) -> None:
        self._specs, self._hints, self._plan = specs, hints, plan
        self.options: dict[Choice, Sequence[Any]] = {}
        self._batch, self._seed = min(batch, plan.get(LARGEST_BATCH, batch)), seed
        self.arrays: dict[str, Array] = {}
        self._offsets_of = {x: name for name, own in hints.items() for x in own.offsets_into}
        self._shape_of = _dense_shape_inputs(specs)
        self._coordinates = [name for name in specs if self._holds_coordinates(name)]
        for name, spec in specs.items():
            if spec.sparse:
                self._draw_sparse(name, spec)
            elif spec.default is not None:
                self.arrays[name] = spec.default
            else:
                self.arrays[name] = self._dense(name, spec)

    def choose(self, owner: str, what: str, *options: Any) -> Any:
        self.options[owner, what] = options
        return self._plan.get((owner, what), options[0])

    def random(self, *purpose: Any) -> np.random.Generator:
        """A stream for each purpose, so that changing one choice leaves the rest as it was."""
        return np.random.default_rng([*self._seed, zlib.crc32(repr(purpose).encode())])

    def _pattern(self, owner: str) -> str:
        """Ids and their weights need the same rows, so all share theirs until shown not to."""
        return owner if self.choose(owner, "rows", "shared", "own") == "own" else ""

    def row_lengths(self, owner: str, rows: int, most: int = _LONGEST_ROW) -> Array:
        low, high = self.choose(owner, "row lengths", *_ROW_LENGTHS)
        high = min(high, most)
        random = self.random("row lengths", self._pattern(owner))
        lengths = random.integers(min(low, high), high + 1, rows)
        lengths[:1], lengths[1:2] = high, min(low, high)  # both extremes occur
        return lengths

    def _inner_shape(self, owner: str, declared: Sequence[int | None]) -> list[int]:
        """A sparse tensor's axes after the first. The chosen width is split among the unknown."""
        unknown = list(declared).count(None)
        width = self.choose(owner, "width", _WIDTH**unknown, 1, "batch") if unknown else 1
        factors = iter(_factors(self._batch if width == "batch" else width, unknown))
        return [next(factors) if dim is None else dim for dim in declared]

    def _coo(self, owner: str, declared: Sequence[int | None], hints: Hints) -> tuple[Array, Array]:
        """Distinct indices, and their dense shape."""
        if not declared:
            return np.zeros((1, 0), ir.INT64), np.zeros(0, ir.INT64)
        rows = self._batch if declared[0] is None else declared[0]
        inner = self._inner_shape(owner, declared[1:])
        cells = min(math.prod(inner), 1 << 62)
        random = self.random("columns", self._pattern(owner))
        packed = self.choose(owner, "columns", "scattered", "packed") == "packed"
        entries = [
            (row, *_unravel(int(cell), inner))
            for row, length in enumerate(self.row_lengths(owner, rows, cells))
            for cell in (range(length) if packed else sorted(random.choice(cells, length, False)))
        ]
        indices = np.array(entries, ir.INT64).reshape(-1, len(declared))
        if hints.reordered and self.choose(owner, "order", "shuffled", "sorted") == "shuffled":
            indices = random.permutation(indices)
        return indices, np.array([rows, *inner], ir.INT64)

    def _draw_sparse(self, name: str, spec: Spec) -> None:
        parts = [f"{name}/{part}" for part in SPARSE_PARTS]
        declared = spec.shape
        if declared is None:
            declared = (None,) * self.choose(name, "rank", 2, 3, 1)
        indices, shape = self._coo(name, declared, self._hints[parts[0]])
        values = self.elements(name, self._hints[parts[1]], spec.dtype, (len(indices),))
        self.arrays.update(zip(parts, (indices, values, shape), strict=True))

    def _holds_coordinates(self, name: str) -> bool:
        spec = self._specs[name]
        if spec.sparse or not ir.is_integer(spec.dtype) or not _is_list_of_rows(spec):
            return False
        return self._hints[name].coordinates or name in self._shape_of.values()

    def _flat_coo(self, name: str) -> tuple[Array, Array]:
        """The sparse tensor whose indices are the dense input `name`."""
        rank = (self._specs[name].shape or ())[1] or self.choose(name, "rank", 2, 3, 1)
        return self._coo(name, (None,) * rank, self._hints[name])

    def _dense(self, name: str, spec: Spec) -> Array:
        if ir.is_integer(spec.dtype) and (structure := self._structure(name, spec)) is not None:
            return structure.astype(spec.dtype)
        declared = spec.shape
        if declared is None:
            declared = (None,) * self.choose(name, "rank", 1, 0, 2, 3, 4)
        labels = dict(enumerate(spec.dim_names))
        shape = [
            self._length(name, axis, labels.get(axis)) if dim is None else dim
            for axis, dim in enumerate(declared)
        ]
        chosen = [size for size, dim in zip(shape[1:], declared[1:], strict=True) if dim is None]
        if math.prod(chosen) > max(_MOST_CHOSEN_CELLS, _WIDTH ** len(chosen)):
            raise TooWide
        limits.check_allocation(shape, 8)
        return self.elements(name, self._hints[name], spec.dtype, tuple(shape))

    def _structure(self, name: str, spec: Spec) -> Array | None:
        """The integers that lay out a sparse or a ragged tensor, if this input holds such."""
        roles, hints = ["elements"], self._hints[name]
        if name in self._coordinates:
            roles.insert(0, "coordinates")
        elif self._shape_of.get(name) in self._coordinates:
            roles.insert(0, "dense shape")
        elif spec.shape == (None,):
            roles += ["row splits", "row lengths", "row ids"]
            if "splits" in name:
                roles.insert(0, roles.pop(1))
            elif hints.offsets_into:
                roles = ["row starts", "row splits", "elements", "row lengths", "row ids"]
                roles.insert(0, roles.pop(not hints.lacks_last_offset))
        role = self.choose(name, "role", *roles)
        if role == "elements":
            return None
        if role in ("coordinates", "dense shape"):
            return self._flat_coo(self._shape_of.get(name, name))[role == "dense shape"]
        lengths = self.row_lengths(name, self._batch)
        if role in ("row splits", "row starts"):
            return np.append(0, np.cumsum(lengths))[: self._batch + (role == "row splits")]
        return lengths if role == "row lengths" else np.repeat(np.arange(self._batch), lengths)

    def _length(self, name: str, axis: int, label: str | None) -> int:
        """An axis that is not declared. Those with one label are one choice."""
        if axis:
            widths = [_WIDTH, 1, "batch"]
            if self._hints[name].picks_rows and (self._specs[name].shape or (None,))[0]:
                widths.insert(0, "entries")  # a list of edges, as [2, edges]
            width = self.choose(label or name, "width" if label else f"width {axis}", *widths)
            if width == "entries":
                return self._entries(name)
            return int(self._batch if width == "batch" else width)
        meanings = ["batch", *self._coordinates, "entries", "one"]
        if name.endswith("values") and len(self._specs[name].shape or ()) == 1:
            meanings.append(meanings.pop(0))
        if name in self._offsets_of:
            meanings.insert(0, meanings.pop(meanings.index("entries")))
        meaning = self.choose(name, "length", *meanings)
        if meaning in self._coordinates:
            return len(self._flat_coo(meaning)[0])
        if meaning == "entries":
            return self._entries(name)
        return self._batch if meaning == "batch" else 1

    def _entries(self, name: str) -> int:
        return int(self.row_lengths(self._offsets_of.get(name, name), self._batch).sum())

    def elements(self, owner: str, hints: Hints, dtype: np.dtype, shape: tuple[int, ...]) -> Array:
        random, count = self.random("elements", owner), math.prod(shape)
        if dtype == ir.BOOL:
            kind = self.choose(owner, "truth", "mixed", False, True)
            flat = random.random(count) < (0.5 if kind == "mixed" else kind)
        elif dtype == ir.STRING:
            flat = np.array(self._strings(owner, hints, count, random), object)
        elif ir.is_integer(dtype):
            flat = self._integers(owner, hints, dtype, count, random, scalar=not shape)
        else:
            flat = self._floats(owner, hints, count, random)
        with np.errstate(over="ignore"):
            return flat.astype(dtype).reshape(shape)

    def _integers(
        self,
        owner: str,
        hints: Hints,
        dtype: np.dtype,
        count: int,
        random: np.random.Generator,
        scalar: bool = False,
    ) -> Array:
        kinds = ["marked", "ids", "below marks", "rows", "small", "bits", "ones", "zeros"]
        kinds += ["batch", "entries"] * (count == 1)  # it may be the length of another input
        if hints.picks_rows and not hints.limit:
            kinds.insert(0, kinds.pop(3))
        kind = self.choose(owner, "integers", *(kinds[4:] if scalar and not hints.limit else kinds))
        least, most = ir.finite_range(dtype)
        if kind in ("batch", "entries"):
            return np.full(count, self._batch if kind == "batch" else self._entries(owner))
        marks = [int(x) for x in hints.landmarks if type(x) is int and least <= x <= most]
        limit = min(hints.limit or _ID_RANGE, most)
        low, high = {
            "below marks": (0, min([x for x in marks if x > 1] or [limit])),
            "rows": (0, min(self._batch, most)),
            "small": (1, _LONGEST_ROW + 1),
            "bits": (0, 2),
            "ones": (1, 2),
            "zeros": (0, 1),
        }.get(kind, (0, limit))
        drawn = random.integers(low, max(high, low + 1), count, dtype)
        drawn[2:3], drawn[3:4] = max(high - 1, low), low  # a table's last and first rows
        marks = [x for x in marks if x < (hints.limit or math.inf)]
        if kind == "marked" and marks:
            # A lone mark is a threshold or a padding value. Many are the keys of a table.
            share = 0.7 if len(set(marks)) > 3 else 0.2
            return np.where(
                random.random(count) < share, random.choice(np.array(marks, dtype), count), drawn
            )
        return drawn

    def _floats(self, owner: str, hints: Hints, count: int, random: np.random.Generator) -> Array:
        kind = self.choose(owner, "floats", "signed", "positive", "ones", "whole", "zeros")
        if kind in ("ones", "zeros"):
            return np.full(count, float(kind == "ones"))
        if kind == "positive":
            return random.uniform(0.05, 0.95, count)
        if kind == "whole" or hints.limit:
            return random.integers(0, hints.limit or 2, count)
        marks = [x for x in hints.landmarks if isinstance(x, float) and abs(x) < 1e30]
        if len(set(marks)) < 2:
            return random.normal(size=count)
        # The boundaries of buckets: on them, between them and beyond them.
        spread = (max(marks) - min(marks)) / len(set(marks))
        return random.choice(marks, count) + random.normal(0, spread, count) * (
            random.random(count) < 0.8
        )

    def _strings(
        self, owner: str, hints: Hints, count: int, random: np.random.Generator
    ) -> list[bytes]:
        if hints.features:
            return records.Examples(self, hints, count).serialized()
        if hints.fields:
            return records.messages(self, hints, count)
        if hints.tensor:
            return records.tensors(self, *hints.tensor, count)
        if hints.separator is None:
            return self._words(owner, hints, count, random)
        lengths = self.row_lengths(owner, count)
        return [hints.separator.join(self._words(owner, hints, n, random)) for n in lengths]

    def _words(
        self, owner: str, hints: Hints, count: int, random: np.random.Generator
    ) -> list[bytes]:
        kinds = ["mixed", "known", "numerals"]
        kind = self.choose(owner, "strings", *(kinds[::-1] if hints.numerals else kinds))
        if kind == "numerals":
            return [b"%d" % n for n in self._integers(owner, hints, ir.INT64, count, random)]
        known = [x for x in hints.landmarks if isinstance(x, bytes) and x]
        known = known or [b"word%d" % n for n in range(_ID_RANGE)]
        strange = random.random(count) < (0.25 if kind == "mixed" else 0)
        pools = (_STRANGERS if is_strange else known for is_strange in strange)
        return [pool[random.integers(len(pool))] for pool in pools]


def _is_list_of_rows(spec: Spec) -> bool:
    return spec.shape is not None and len(spec.shape) == 2 and spec.shape[0] is None


def _dense_shape_inputs(specs: Mapping[str, Spec]) -> dict[str, str]:
    """For each dense input that looks like a sparse tensor's shape, the one with its indices."""
    longs = {k: s for k, s in specs.items() if s.dtype == ir.INT64 and s.shape and not s.sparse}
    pairs = {}
    for name, spec in longs.items():
        rank = spec.shape[0] if spec.shape and len(spec.shape) == 1 else 0
        if rank or (rank is None and "shape" in name):
            fitting = [
                k for k, s in longs.items() if _is_list_of_rows(s) and s.shape == (None, rank)
            ]
            if fitting:
                pairs[name] = max(fitting, key=lambda other: _shared_prefix(name, other))
    return pairs


def _shared_prefix(a: str, b: str) -> int:
    return next(
        (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b))
    )


def _factors(number: int, count: int) -> list[int]:
    """`count` factors of `number`, as near to each other as they come."""
    if count < 2:
        return [number] * count
    first = max(f for f in range(1, round(number ** (1 / count)) + 1) if number % f == 0)
    return [first, *_factors(number // first, count - 1)]


def _unravel(cell: int, shape: Sequence[int]) -> list[int]:
    return [cell // math.prod(shape[axis + 1 :]) % dim for axis, dim in enumerate(shape)]
