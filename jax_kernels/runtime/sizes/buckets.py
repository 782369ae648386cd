"""Choosing capacities, so that real traffic needs few programs and little padding.

The sizes of a request are the axes of its inputs and the elements of those that give shapes. A
request belongs to a bucket by its batch size, and each bucket has one program. A leading axis gets
a capacity in proportion to the bucket's batch, so forty sparse features share one bucket. A
capacity only ever grows; an outsized request gets a bucket of its own and slows no other.
"""

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from jax_kernels.runtime.options import Options
from jax_kernels.runtime.staging.context import Site

Role = Literal["leading", "entries", "inner", "element"]  # "entries": leading, with narrow rows

LARGEST_TAME_ELEMENT = (1 << 31) - 1
_FEWEST_ENTRIES = 32
_SHORTEST_INNER = 16
_LAST_DOUBLING = 256
_WORST_GUESS = 8  # times the need


def round_up(size: int) -> int:
    """To a power of two. Past 256, where padding costs more, also to 1.5 times one."""
    power = 1 << max(size - 1, 0).bit_length()
    return power * 3 // 4 if _LAST_DOUBLING < size <= power * 3 // 4 else power


def _magnitude(size: int, smallest: int, bits_per_step: int) -> int:
    return -(-(max(size - 1, 0) // smallest).bit_length() // bits_per_step)


def _picker(places: Sequence[int]) -> Callable[[Sequence[int]], tuple[int, ...]]:
    if len(places) > 1:
        return operator.itemgetter(*places)
    return lambda sizes: tuple(sizes[place] for place in places)


@dataclass
class _History:
    """The largest lengths that one site has had, by the size of the batch that they came with."""

    lengths: dict[int, tuple[int, int]] = field(default_factory=dict)  # bucket -> (length, batch)

    def note(self, length: int, batch: int) -> None:
        batch = max(batch, 1)
        old, old_batch = self.lengths.get(round_up(batch), (-1, 1))
        if length * old_batch > old * batch:
            self.lengths[round_up(batch)] = length, batch

    def tied(self, bucket: int, sparing: bool) -> int:
        """A capacity for this bucket, scaled from the batches that best predict it."""
        relevant = min(max(self.lengths), bucket) // 4
        seen = [pair for size, pair in self.lengths.items() if size >= relevant]
        excess = max(length - batch for length, batch in seen)
        if excess <= 1 and not (sparing and all(4 * length < batch for length, batch in seen)):
            return bucket + max(excess, 0)  # one per row, or row splits
        scaled = max(-(-length * bucket // batch) for length, batch in seen)
        return round_up(max(scaled + scaled // 8, _FEWEST_ENTRIES))

    def absolute(self) -> int:
        return round_up(max(_SHORTEST_INNER, *(length for length, _ in self.lengths.values())))


class Buckets:
    """The policy for requests whose sizes have these roles. None marks a size that is static.

    `twins` gives, for each size, the first that always equals it. Only that one has a capacity.
    """

    def __init__(
        self, roles: Sequence[Role | None], twins: Sequence[int], direct: bool, options: Options
    ) -> None:
        self.roles, self.twins, self.options = roles, twins, options
        # The caller's own axes, such as a sequence's length, are worth finer buckets.
        self._inner_scale = (_SHORTEST_INNER, 1) if direct else (4 * _SHORTEST_INNER, 2)
        self.exact: set[int] = set()  # sizes that some op needs as constants
        self.broadcasting: set[Site] = set()
        self._histories: dict[tuple[Hashable, Site], _History] = {}
        self._first_inner: tuple[int, ...] | None = None
        self._inner_varies = options.poison
        self._has_lists = False
        self._choose_pickers()

    def _places(self, *roles: Role) -> list[int]:
        own = (i for i, twin in enumerate(self.twins) if twin == i and i not in self.exact)
        return [i for i in own if self.roles[i] in roles]

    def _choose_pickers(self) -> None:
        self._exact = _picker(sorted(self.exact))
        self._leading = _picker(self._places("leading", "entries"))
        self._inner = _picker(self._places("inner"))
        self._elements = _picker(self._places("element"))

    def make_exact(self, places: set[int]) -> None:
        self.exact |= places
        self._first_inner = None
        self._choose_pickers()

    def key(self, sizes: Sequence[int], batch: int) -> tuple[int, Hashable, Hashable]:
        """The bucket: its batch, how much comes with each row, and what the program assumes."""
        bucket = max(round_up(batch), self.options.smallest_bucket)
        elements, inner = self._elements(sizes), self._inner(sizes)
        widest = max(elements, default=0)
        if elements and (min(elements) < 0 or widest > LARGEST_TAME_ELEMENT):
            wild: Hashable = tuple(not 0 <= size <= LARGEST_TAME_ELEMENT for size in elements)
        else:
            wild = None
        largest = max(self._leading(sizes), default=0), max(inner, default=0), widest
        scales = self._scales(bucket).values()
        load = tuple(_magnitude(n, *scale) for n, scale in zip(largest, scales, strict=True))
        return bucket, load, (self._exact(sizes), wild)

    def window(self, sizes: Sequence[int], bucket: int) -> tuple[list[int], list[int]]:
        """Bounds on each size, axes' capacities aside, within which a request is of this kind."""
        least, most = list(sizes), list(sizes)
        for roles, (smallest, bits) in self._scales(bucket).items():
            places = self._places(*roles)
            for i in places:
                if 0 <= sizes[i] <= LARGEST_TAME_ELEMENT:
                    least[i], most[i] = 0, LARGEST_TAME_ELEMENT
            largest = max(places, key=sizes.__getitem__, default=None)
            if largest is not None and (steps := _magnitude(sizes[largest], smallest, bits)):
                least[largest] = max(least[largest], (smallest << (steps - 1) * bits) + 1)
        return [least[twin] for twin in self.twins], [most[twin] for twin in self.twins]

    def _scales(self, bucket: int) -> dict[tuple[Role, ...], tuple[int, int]]:
        """For each kind of size: up to where its load is the lightest, and the bits in a step."""
        return {
            ("leading", "entries"): (_FEWEST_ENTRIES * bucket, 2),
            ("inner",): self._inner_scale,
            ("element",): (4096 + bucket, 3),
        }

    def plan(self, sizes: Sequence[int], batch: int, lean: bool = False) -> "BucketPlan":
        """Capacities for a new program. A `lean` one forgets the past, to save memory."""
        bucket, load, _ = self.key(sizes, batch)
        inner = self._inner(sizes)
        self._inner_varies |= self._first_inner not in (None, inner)
        self._first_inner = inner
        self._has_lists |= any(sizes[i] > max(batch, 1) + 1 for i in self._places("entries"))
        plan = BucketPlan(self, sizes, batch, bucket, load, lean)
        for i in self._places("leading", "entries") + self._places("inner") * self._inner_varies:
            capacity = plan.capacity(i, sizes[i], self.roles[i] != "inner", sparing=False)
            lists = self._has_lists and self.roles[i] == "entries"
            plan.capacities[i] = max(capacity, _FEWEST_ENTRIES) if lists else capacity
        plan.largest_bound = max(1 << 16, 4 * max(plan.capacities.values(), default=0))
        return plan

    def forecast(
        self, sizes: Sequence[int], batch: int, max_batch: int
    ) -> Iterator[tuple[int, list[int]]]:
        """For each bucket up to `max_batch`, sizes in proportion to these, with room to spare."""
        self._inner_varies, bucket = True, self.options.smallest_bucket
        while True:
            scaled = list(sizes)
            for i in self._places("leading", "entries", "element"):
                if 0 <= sizes[i] - batch <= (self.roles[i] != "element"):
                    scaled[i] = bucket + sizes[i] - batch
                elif self.roles[i] != "element":
                    self._has_lists = True
                    scaled[i] = -(-sizes[i] * bucket // max(batch, 1))
                    # Twice as much, unless that would belong to the bucket of a heavier load.
                    ceiling = _FEWEST_ENTRIES * bucket << 2 * _magnitude(
                        scaled[i], _FEWEST_ENTRIES * bucket, 2
                    )
                    scaled[i] = min(2 * scaled[i], ceiling)
            yield bucket, [scaled[twin] for twin in self.twins]
            if bucket >= max_batch:
                return
            bucket = round_up(bucket + 1)

    def history(self, load: Hashable, site: Site) -> _History:
        return self._histories.setdefault((load, site), _History())


class BucketPlan:
    """The decisions of one trace. They enter the policy's history only once it has worked."""

    differentiable = False

    def __init__(
        self,
        buckets: Buckets,
        sizes: Sequence[int],
        batch: int,
        bucket: int,
        load: Hashable,
        lean: bool,
    ) -> None:
        self.buckets, self.sizes, self.batch = buckets, sizes, batch
        self.bucket, self.load, self.lean = bucket, load, lean
        self.capacities: dict[Site, int] = {}  # a request's own sizes are named by their place
        self.floors: dict[Site, int] = {}  # what the program that this one replaces had
        self.lengths: dict[Site, int] = {}  # what this request is known to need
        self.largest_bound = 0
        self.committed = self.outsized = False

    def capacity(
        self, site: Site, hint: int | None, leading: bool | None, sparing: bool = True
    ) -> int:
        if hint is not None:
            self.lengths[site] = max(hint, 0)
        needed = self.lengths.get(site, 0)
        history = _History(dict(self.buckets.history(self.load, site).lengths))
        if site in self.lengths:
            history.note(needed, self.batch)
        if self.lean:
            capacity = max(needed, 1)
        elif not history.lengths:
            capacity = self.bucket if leading else _SHORTEST_INNER
        else:
            capacity = (
                history.absolute() if leading is False else history.tied(self.bucket, sparing)
            )
        self.capacities[site] = max(capacity, needed, self.floors.get(site, 0))
        return self.capacities[site]

    def overshoots(self, lengths: dict[Site, int]) -> bool:
        """Whether a guess made with no experience of this bucket was far too large."""
        return any(
            self.capacities[site] > _WORST_GUESS * max(length, _FEWEST_ENTRIES)
            and self.bucket not in self.buckets.history(self.load, site).lengths
            and site not in self.floors
            for site, length in lengths.items()
        )

    def keep_room_of(self, earlier: "BucketPlan") -> None:
        self.floors = earlier.capacities
        for place, capacity in self.capacities.items():
            self.capacities[place] = max(capacity, self.floors.get(place, 0))

    def broadcasts(self, site: Site) -> bool:
        return site in self.buckets.broadcasting

    def commit(self, lengths: dict[Site, int]) -> None:
        self.committed = True
        for site, length in {**self.lengths, **lengths}.items():
            self.buckets.history(self.load, site).note(length, self.batch)
