"""The one policy on capacities. A plan comes from a request's own lengths, never from another's.

A first plan is coarse, so that few programs cover all traffic. Lengths that keep coming get a tight
one. Either has the most spare room where it costs the least.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jax_kernels.runtime.options import Options
from jax_kernels.runtime.sizes.formulas import Formula, value_of
from jax_kernels.runtime.sizes.kinds import Kind, Role
from jax_kernels.runtime.sizes.plan import Demand, Plan
from jax_kernels.runtime.sizes.work import Key, Site, Work
from sparsejit.converter.ir import Array

USUAL_SPARE, WARM_SPARE, RESERVE_SPARE = 1.125, 2.0, 4.0  # room over length, for lists

_FEWEST_ENTRIES = 32
_SHORTEST_WIDTH = 16
_LAST_DOUBLING = 256
_PLAUSIBLE_BATCH = 4096  # a dense shape may claim far more rows, with nothing that large ever made
_CLEAR_BATCH = 8  # from here on, a length that equals the batch is hardly a coincidence
# What further room may add to a plan's cost: a share of it, and some nanoseconds in any case.
_COARSE_ALLOWANCE, _TIGHT_ALLOWANCE, _FREE_ALLOWANCE = 0.2, 0.03, 1000.0
_FAR_OFF = 4  # times the room that is needed
_MOST_WIDENING = 3.0  # times the length


class Guess(NamedTuple):
    """The room that a program has at a site, and what it knows of the length there."""

    capacity: int
    grows: bool | None  # with the batch, or None if that is unclear
    looped: bool = False  # then a run shows only the length of the last turn
    formula: Formula | None = None

    def length(self, site: Site, demand: Demand) -> int | None:
        return demand.found.get(site, value_of(self.formula, demand.sizes))


class Precedent(NamedTuple):
    """What an earlier program shows of the model: its sites, and what room costs."""

    bucket: int
    guesses: Mapping[Site, Guess]
    work: Work


def round_up(size: int) -> int:
    """To a power of two. Past 256, where padding costs more, also to 1.5 times one."""
    power = 1 << max(size - 1, 0).bit_length()
    return power * 3 // 4 if _LAST_DOUBLING < size <= power * 3 // 4 else power


def list_room(length: int, batch: int, bucket: int, spare: float = USUAL_SPARE) -> int:
    """For a length that grows with the batch, and differs by chance between batches."""
    scaled = -(-max(length, 0) * bucket // batch)
    return round_up(max(math.ceil(spare * scaled) + 2 * math.isqrt(scaled), _FEWEST_ENTRIES))


def width_room(length: int) -> int:
    return round_up(max(length, _SHORTEST_WIDTH))


def lasting_room(length: int, grows: bool, earlier: int | None) -> int:
    """For a caller who compiles for each capacity: the earlier one, unless it is far off."""
    room = list_room(length, 1, 1) if grows else width_room(length)
    return earlier if earlier is not None and length <= earlier <= _FAR_OFF * room else room


def site_room(plan: Plan, site: Site, length: int | None, grows: bool | None) -> int:
    """The capacity at a site that a trace has come to. `length` is the request's, if known."""
    planned = plan.capacities.get(site)
    if planned is not None and planned >= (length or 0):
        return planned
    if plan.lean:
        return max(length or 0, 1)
    if length is None:
        return min(plan.bucket, _PLAUSIBLE_BATCH) if grows else _SHORTEST_WIDTH
    return _room(length, grows, plan.batch, plan.bucket, USUAL_SPARE)


def _room(length: int, grows: bool | None, batch: int, bucket: int, spare: float) -> int:
    trusted = batch >= _CLEAR_BATCH or (grows and spare != RESERVE_SPARE)
    if grows is not False and trusted and 0 <= length - batch <= 1:
        return bucket + length - batch  # one for each row, or row splits
    if grows:
        return list_room(length, batch, bucket, spare)
    return width_room(math.ceil(length * spare) if spare == RESERVE_SPARE else length)


def like_example(example: Demand, batch: int, growing: set[Site], visible: set[int]) -> Plan:
    """For a program inside the caller's own, whose batch is static and that cannot be run again.

    A length that was `visible` in the example's outputs gets no spare room.
    """
    capacities: dict[Key, int] = {}
    for site, length in (example.likely | example.found).items():
        if length == example.batch or length in visible:
            capacities[site] = batch if length == example.batch else length
        elif site in growing:
            capacities[site] = list_room(
                length, example.batch, max(batch, example.batch), WARM_SPARE
            )
        else:
            capacities[site] = width_room(math.ceil(WARM_SPARE * length))
    return Plan(Kind(), (), batch, batch, capacities, general=frozenset(example.general))


class Policy:
    """For one kind of request. It remembers how the model uses its sizes, but no capacity."""

    def __init__(self, kind: Kind, options: Options) -> None:
        self._kind, self._options = kind, options
        self._leading, self._inner = kind.own(Role.BATCH, Role.LEADING), kind.own(Role.INNER)
        self._exact: frozenset[int] = frozenset()
        self._general: frozenset[Site] = frozenset()
        self._lists: set[int] = set()  # leading axes that have been longer than their batch
        self._first_widths: dict[int, int | None] = {}
        self._varying = set(self._inner if options.poison else ())

    def adopt(self, plan: Plan) -> None:
        """Take note of what compiling this plan has shown."""
        self._exact |= plan.exact
        self._general |= plan.general

    def coarse(
        self,
        demand: Demand,
        precedent: Precedent | None,
        bucket: int | None = None,
        spare: float = USUAL_SPARE,
    ) -> Plan:
        """For the demand's own batch bucket, or scaled to another."""
        if self._options.exact:
            return dataclasses.replace(self.lean(demand), capacities=dict(demand.found))
        warming, batch = bucket is not None, demand.batch
        bucket = bucket or max(round_up(batch), self._options.smallest_bucket)
        capacities = self._axis_rooms(demand, bucket, spare, warming)
        known = demand.likely | demand.found
        capacities |= {site: width_room(length) for site, length in known.items()}
        if precedent is not None:
            # Among lists, one that is no longer than the batch may be so by chance.
            rows = self._kind.own(Role.BATCH) if self._lists else self._leading
            settled: set[Key] = {place for place in rows if place not in self._lists}
            for site, guess in precedent.guesses.items():
                length = guess.length(site, demand)
                length = known.get(site) if length is None else length
                if length is not None:
                    capacities[site] = _room(length, guess.grows, batch, bucket, spare)
                else:
                    scale = bucket / precedent.bucket if guess.grows else 1
                    capacities[site] = math.ceil(guess.capacity * scale)
                if length is None or (guess.grows and 0 <= capacities[site] - bucket <= 1):
                    settled.add(site)
            if capacities.keys() >= set(precedent.work.keys):
                capacities |= _widened(capacities, settled, precedent.work, _COARSE_ALLOWANCE)
        sizes = self._scaled_sizes(demand, bucket) if warming else demand.sizes
        return self._plan(demand, sizes, bucket if warming else batch, bucket, capacities)

    def ladder(self, demand: Demand, precedent: Precedent, max_batch: int) -> Iterator[Plan]:
        """A plan for each bucket, and then a reserve for requests that are longer than these."""
        bucket = self._options.smallest_bucket
        while True:
            yield self.coarse(demand, precedent, bucket, WARM_SPARE)
            if bucket >= max_batch:
                break
            bucket = round_up(bucket + 1)
        reserve = self.coarse(demand, precedent, bucket, RESERVE_SPARE)
        yield dataclasses.replace(reserve, is_reserve=True)

    def tight(self, plan: Plan, demand: Demand, work: Work, least: Array, most: Array) -> Plan:
        """`plan` cut down for lengths between these two, of which the demand's are one."""
        lengths = {key: max(int(n), 1) for key, n in zip(work.keys, most, strict=True)}
        steady = {key for key, a, b in zip(work.keys, least, most, strict=True) if a == b}
        bucket, step = demand.batch, self._options.smallest_bucket
        tied = {key for key in steady if 0 <= lengths[key] - bucket <= 1}
        tied = tied.union(self._kind.own(Role.BATCH)) - self._lists
        capacities = {**plan.capacities, **_widened(lengths, tied, work, _TIGHT_ALLOWANCE)}
        for place in self._leading:
            if place in capacities:
                capacities[place] += -capacities[place] % step
        for place in self._inner:
            if place in steady and not self._options.poison:
                del capacities[place]
        return self._plan(demand, demand.sizes, demand.batch, bucket, capacities)

    def lean(self, demand: Demand) -> Plan:
        """With no spare room: for a request whose coarse plan would take too much memory."""
        axes: dict[Key, int] = {i: max(demand.sizes[i] or 0, 1) for i in self._leading}
        plan = self._plan(demand, demand.sizes, demand.batch, demand.batch, axes | demand.found)
        return dataclasses.replace(plan, lean=True)

    def _plan(
        self,
        demand: Demand,
        sizes: Sequence[int | None],
        batch: int,
        bucket: int,
        capacities: Mapping[Key, int],
    ) -> Plan:
        general = self._general | demand.general
        plan = Plan(self._kind, tuple(sizes), batch, bucket, capacities, general=general)
        return plan.with_exact(self._exact)

    def _axis_rooms(
        self, demand: Demand, bucket: int, spare: float, warming: bool
    ) -> dict[Key, int]:
        batch, rooms = demand.batch, dict[Key, int]()
        lengths = {place: demand.sizes[place] or 0 for place in (*self._leading, *self._inner)}
        self._lists.update(place for place in self._leading if lengths[place] > batch + 1)
        for place in self._leading:
            length = lengths[place]
            if self._kind.roles[place] == Role.BATCH and length in (0, batch):
                rooms[place] = bucket
            elif place not in self._lists and length >= batch and batch >= _CLEAR_BATCH:
                rooms[place] = bucket + length - batch
            elif self._lists or spare == RESERVE_SPARE or batch > _PLAUSIBLE_BATCH > 64 * length:
                rooms[place] = list_room(length, batch, bucket, spare)
            else:  # features that a row has once or not at all
                rooms[place] = bucket + max(length - batch, 0)
        for place in self._inner:
            if warming or self._first_widths.setdefault(place, lengths[place]) != lengths[place]:
                self._varying.add(place)
            if place in self._varying:
                rooms[place] = _room(lengths[place], False, batch, bucket, spare)
        return rooms

    def _scaled_sizes(self, demand: Demand, bucket: int) -> list[int | None]:
        """The sizes of a request that fills the bucket. Its readings are anyone's guess."""
        kind, sizes = self._kind, list(demand.sizes)
        for place in kind.own(Role.BATCH, Role.LEADING, Role.COUNT):
            size = sizes[place] or 0
            if 0 <= size - demand.batch <= 1:
                sizes[place] = bucket + size - demand.batch
            elif size > 0 and kind.roles[place] != Role.COUNT:
                sizes[place] = size * bucket // demand.batch
        given = [sizes[twin] for twin in kind.twins[: kind.first_reading]]
        return given + [None] * (len(sizes) - len(given))


def merged(plans: Sequence[tuple[Plan, Work]]) -> list[Plan]:
    """Fewer plans that cover these, each at no more than twice the cost of any that it covers."""
    kept: list[tuple[Plan, float]] = []  # with the lowest cost among those that it covers
    for plan, work in plans:
        rooms = plan.capacities
        cost = _cost(rooms, work)
        for i, (other, lowest) in enumerate(kept):
            joint = {**rooms, **{k: max(n, rooms.get(k, n)) for k, n in other.capacities.items()}}
            alike = other.is_like(plan) and other.is_reserve == plan.is_reserve
            if alike and _cost(joint, work) <= 2 * min(lowest, cost):
                kept[i] = dataclasses.replace(other, capacities=joint), min(lowest, cost)
                break
        else:
            kept.append((plan, cost))
    return [plan for plan, _ in kept]


def _cost(capacities: Mapping[Key, int], work: Work) -> float:
    return float(work.time(work.vector(dict.fromkeys(work.keys, 1) | dict(capacities))))


def _widened(
    capacities: Mapping[Key, int], settled: set[Key], work: Work, allowance: float
) -> dict[Key, int]:
    """Spend a little time on spare room: as much on each length that is not `settled`."""
    base = work.vector(capacities)
    cost = work.time(base)
    price = np.maximum(work.time(base + np.eye(len(base))) - cost, 1e-6)  # of one more of each
    loose = np.array([key not in settled for key in work.keys], bool)
    most = loose * (_MOST_WIDENING * base + _FEWEST_ENTRIES)
    budget = allowance * cost + _FREE_ALLOWANCE
    shares = budget * 0.8 ** np.arange(48)[:, None]
    options = base + np.minimum(shares // price, most)
    affordable = options[work.time(options) <= cost + budget]
    return dict(zip(work.keys, map(int, next(iter(affordable), base)), strict=True))
