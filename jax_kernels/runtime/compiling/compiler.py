"""Where one model's programs are compiled: while the caller waits, or in the background."""

import dataclasses
import functools
import logging
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jax_kernels.runtime import forks
from jax_kernels.runtime.calling.program import Program
from jax_kernels.runtime.compiling import shipping
from jax_kernels.runtime.compiling.background import background
from jax_kernels.runtime.compiling.building import build
from jax_kernels.runtime.compiling.outline import outline
from jax_kernels.runtime.devices.placement import Weights
from jax_kernels.runtime.options import Options
from jax_kernels.runtime.sizes.plan import Plan
from jax_kernels.runtime.staging.context import NeedsHost
from sparsejit.converter.ir import Graph
from sparsejit.converter.passes.rewriting import holds

_log = logging.getLogger("sparsejit")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 300.0  # seconds after a failure, before the next order

Receiver = Callable[[Any, Program | NeedsHost], None]


class Order(NamedTuple):
    graph: Graph
    plans: Sequence[Plan]  # the first that stays within the limits on memory is used
    weights: Weights


@dataclasses.dataclass
class Tally:
    compilations: int = 0
    failures: int = 0  # of compilations in the background
    evaluated: int = 0  # runs of a stage in NumPy, for want of a program


class Compiler:
    def __init__(self, options: Options) -> None:
        self.options, self.tally = options, Tally()
        self.in_background = False
        self._customers: set[int] = set()  # the ids of those that have an order open
        self._changed = threading.Condition()
        self._pause, self._resume_at = _FIRST_PAUSE, 0.0
        if options.compile == "background":
            shipping.own_build()  # of the code that is running, before anyone can replace its files

    def start_background(self) -> None:
        """From now on, if the options say so, no request waits."""
        self.in_background = self.options.compile == "background"

    def compile(self, order: Order) -> Program:
        forks.require_jax()
        program = build(*order, order.weights.suited(self.options))
        with self._changed:
            self.tally.compilations += 1
        return program

    def takes_order(self, customer: Any) -> bool:
        """One at a time from each: once it is met, traffic shows what is still needed."""
        return id(customer) not in self._customers and time.monotonic() >= self._resume_at

    def order(self, customer: Any, order: Order, receive: Receiver) -> None:
        """Later, `receive(customer, program)`, unless the customer is gone or this fails."""
        with self._changed:
            if not self.takes_order(customer):
                return
            self._customers.add(id(customer))
        job = functools.partial(self._meet, weakref.ref(customer), id(customer), order, receive)
        background().submit(job)

    @property
    def is_busy(self) -> bool:
        """Whether an order is open."""
        return bool(self._customers)

    def wait(self) -> None:
        """Until no order is open."""
        with self._changed:
            self._changed.wait_for(lambda: not self._customers)

    def _meet(self, customer: weakref.ref[Any], key: int, order: Order, receive: Receiver) -> None:
        try:
            if customer() is not None:
                result = self._build_behind(order)
                with background().before_exit():
                    if (present := customer()) is not None:
                        receive(present, result)
                self._pause = _FIRST_PAUSE
        except Exception as error:
            self._report(error)
        finally:
            with self._changed:
                self._customers.discard(key)
                self._changed.notify_all()

    def _build_behind(self, order: Order) -> Program | NeedsHost:
        graph, plans, weights = order
        try:
            # Another process can have neither this one's accelerator nor the user's functions.
            if not weights.is_plain_cpu or holds(graph, "custom"):
                with background().before_exit():
                    return self.compile(order)
            options = dataclasses.replace(self.options, device=None)
            program = background().worker().build(outline(graph), plans, options)
        except NeedsHost as needs:
            return needs
        with background().before_exit():
            program = shipping.landed(program, weights, options)
        with self._changed:
            self.tally.compilations += 1
        return program

    def _report(self, error: Exception) -> None:
        self.tally.failures += 1
        self._resume_at = time.monotonic() + self._pause
        if not background().stopped:
            _log.warning(
                "sparsejit could not compile a program in the background, and may try again in "
                "%g s. Requests are still answered, more slowly. The cause: %s",
                self._pause,
                error,
            )
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
