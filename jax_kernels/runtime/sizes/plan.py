"""What a request needs, and the capacities that one program is given."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from jax_kernels.runtime.sizes.kinds import Kind
from jax_kernels.runtime.sizes.work import Key, Site

_LARGEST_TAME_ELEMENT = (1 << 31) - 1
_ANY_ELEMENT = -(1 << 63), (1 << 63) - 1


@dataclass
class Demand:
    """What is known of one request. Each run that fails for want of room adds to it."""

    kind: Kind
    sizes: Sequence[int | None]  # by place
    batch: int
    found: dict[Key, int] = field(default_factory=dict)  # lengths that a run has shown
    likely: dict[Key, int] = field(default_factory=dict)  # and those from data that was cut
    # The places that need their general form: a length of 1 met another, or an input is wide.
    general: set[Site] = field(default_factory=set)


@dataclass(frozen=True)
class Plan:
    """An axis with no capacity is static. A site with none gets one from the policy, when met."""

    kind: Kind
    sizes: Sequence[int | None]  # of a request that fits
    batch: int
    bucket: int  # the capacity of the batch
    capacities: Mapping[Key, int]
    exact: frozenset[int] = frozenset()  # the places that some op needs as constants
    general: frozenset[Site] = frozenset()
    lean: bool = False  # no spare room anywhere
    is_reserve: bool = False  # wanted only if there is memory for it

    def bounds(self) -> list[tuple[int, int]]:
        """For each axis and each shape element, the least and the most that fit."""
        return [self._bounds(twin) for twin in self.kind.twins[: self.kind.first_reading]]

    def _bounds(self, place: int) -> tuple[int, int]:
        size = self.sizes[place] or 0
        if place in self.capacities:
            return 0, self.capacities[place]
        if place in self.exact or place < sum(self.kind.ranks):
            return size, size
        # A program may take it that the elements of shapes are sizes, and multiply them safely.
        return (0, _LARGEST_TAME_ELEMENT) if 0 <= size <= _LARGEST_TAME_ELEMENT else _ANY_ELEMENT

    def with_exact(self, places: Collection[int]) -> "Plan":
        capacities = {key: room for key, room in self.capacities.items() if key not in places}
        return dataclasses.replace(self, capacities=capacities, exact=self.exact.union(places))

    def is_like(self, other: "Plan") -> bool:
        """Whether the two differ in their capacities alone."""

        def rest(plan: Plan) -> object:
            padded = dataclasses.replace(plan, capacities=dict.fromkeys(plan.capacities, 1))
            return plan.kind, plan.bucket, plan.general, padded.bounds()

        return rest(self) == rest(other)

    def covers(self, other: "Plan") -> bool:
        rooms = other.capacities.items()
        return self.is_like(other) and all(self.capacities.get(k, n) >= n for k, n in rooms)
