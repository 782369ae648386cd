"""What the front ends share: calling a lowering, and gathering all that cannot be lowered."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from sparsejit.converter import ir
from sparsejit.converter.errors import Error, UnsupportedOpError
from sparsejit.converter.fitting import Parameters
from sparsejit.converter.ir import Array, Module, NeedsStatic, Source, Spec, TensorType, Value

Level = Literal["rank", "shape", "value"]
# What a request has told about the inputs, by part name: a narrower type, or the contents.
Known = Mapping[str, TensorType | Array]

_LARGEST_BOUND_INPUT = 256  # elements
_REASONS_SHOWN = 5  # for one op


class FrontEnd(Protocol):
    """A model file that has been read, and can be lowered."""

    inputs: dict[str, Spec]
    outputs: dict[str, Spec]

    def lower(self, known: Known) -> Module:
        """Raises UnsupportedOpError, or NeedsInputs if more must be known."""


class Unsupported(Exception):
    """Raised by a lowering, with the reason, for a use of its op that it does not handle."""


class NeedsInputs(Exception):
    """The model can be lowered only once a request has given this much about these inputs."""

    def __init__(self, levels: dict[str, Level], because: Source) -> None:
        wanted = ", ".join(f"the {level} of '{name}'" for name, level in levels.items())
        super().__init__(f"{because} depends on {wanted}, which only a request gives")
        self.levels = levels


class Lowering:
    """A function whose positional parameters are an op's inputs, and the rest its attributes."""

    def __init__(self, function: Callable[..., Any], ignored: Collection[str] = ()) -> None:
        parameters = inspect.signature(function).parameters.values()
        self.function = function
        self.ignored = frozenset(ignored)  # attributes that cannot change a result
        self.attrs = {p.name: p.annotation for p in parameters if p.kind == p.KEYWORD_ONLY}
        self.wants_site = next((p.name for p in parameters), None) == "site"

    def __call__(
        self,
        site: Any,
        operands: Sequence[Any],
        attrs: Mapping[str, Any],
        implied: Callable[[str], bool] = lambda name: False,
    ) -> list[Any]:
        """`implied` tells which attributes merely repeat what the operands show."""
        refuse_attributes(
            k for k in attrs if k not in self.attrs and k not in self.ignored and not implied(k)
        )
        given = {k: _decoded(attrs[k], hint) for k, hint in self.attrs.items() if k in attrs}
        if misfit := self._parameters.misfit(operands, given):
            raise Unsupported(f"malformed node: {misfit}")
        results = self.function(*([site] if self.wants_site else []), *operands, **given)
        if results is None:
            return []
        return list(results) if isinstance(results, list | tuple) else [results]

    @functools.cached_property
    def _parameters(self) -> Parameters:
        """On first use, when every name in its annotations is defined."""
        return Parameters(self.function, self.wants_site)


def refuse_attributes(unknown: Iterable[str]) -> None:
    if reason := ", ".join(f"attribute '{name}'" for name in unknown):
        raise Unsupported(reason)


def _decoded(attr: Any, hint: Any) -> Any:
    """Files hold text as bytes. A parameter annotated with `str` gets it decoded."""
    if hint not in (str, str | None, tuple[str, ...], "str", "str | None", "tuple[str, ...]"):
        return attr
    if isinstance(attr, tuple):
        return tuple(_decoded(item, str) for item in attr)
    return attr.decode() if isinstance(attr, bytes) else attr


@dataclass(eq=False)
class Refused:
    """Stands in for the results of a node that was not lowered, and of all that depends on it.

    Lowering goes on past it, so one error names every unsupported op, and only those that matter.
    """

    source: Source | None = None
    reason: str = ""
    causes: Sequence[Refused] = ()
    needs: NeedsStatic | None = None

    @staticmethod
    def among(results: Iterable[Any]) -> Refused | None:
        causes = [result for result in results if isinstance(result, Refused)]
        return None if not causes else causes[0] if len(causes) == 1 else Refused(causes=causes)

    def error(self, inputs: Mapping[Value, str]) -> Exception:
        """What to raise. `inputs` names the graph's inputs that are not yet known in full."""
        ops: dict[str, list[str]] = {}
        reasons: dict[str, dict[str, None]] = {}
        levels: dict[str, Level] = {}
        because = Source()
        for refusal in self.origins():
            assert refusal.source is not None
            wanted = _inputs_that_tell(refusal.needs, inputs) if refusal.needs else {}
            if wanted:
                because = refusal.source
                levels |= {k: v for k, v in wanted.items() if levels.get(k) != "value"}
                continue
            nodes = ops.setdefault(refusal.source.op, [])
            nodes += [refusal.source.name] * (refusal.source.name not in nodes[-64:])
            reasons.setdefault(refusal.source.op, {})[refusal.reason] = None
        if not ops:
            return NeedsInputs(levels, because)
        return UnsupportedOpError(ops, {op: _joined(each) for op, each in reasons.items()})

    def origins(self) -> list[Refused]:
        seen: dict[Refused, None] = {}
        pending = [self]
        while pending:
            refusal = pending.pop()
            if refusal not in seen:
                seen[refusal] = None
                pending += refusal.causes
        return [refusal for refusal in reversed(seen) if refusal.source is not None]


def _joined(reasons: Iterable[str]) -> str:
    given = [reason for reason in reasons if reason]
    more = len(given) - _REASONS_SHOWN
    return "; ".join(given[:_REASONS_SHOWN] + [f"and {more} more reasons"] * (more > 0))


class _Unknown(Value):
    """A tensor that was not lowered. It has no type or contents, so any use of it raises."""

    __slots__ = ()

    def __init__(self) -> None:
        pass

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` asks next. It may as well have been a list or a sparse variant."""
        raise LookupError


def with_own_fault(
    blocked: Refused, source: Source, operands: Sequence[Any], lower: Callable[[list[Any]], Any]
) -> Refused:
    """For a node behind a refused one: adds what its lowering objects to without those operands."""
    try:
        with ir.current().nested().active():
            lower([_Unknown() if isinstance(x, Refused) else x for x in operands])
    except Unsupported as error:
        return Refused(source, str(error), [blocked])
    except Exception:  # it needs the operands to say more
        pass
    return blocked


_noted: contextvars.ContextVar[dict[Source, list[Any]]] = contextvars.ContextVar("noted")


@contextlib.contextmanager
def noting_results() -> Iterator[dict[Source, list[Any]]]:
    """Collects what each node outside branches and loops is lowered to, producers first."""
    token = _noted.set({})
    try:
        yield _noted.get()
    finally:
        _noted.reset(token)


def attempt(source: Source, lower: Callable[[], list[Any]]) -> list[Any] | Refused:
    """Lower one node into the current builder, or say why not."""
    ir.current().source = source
    try:
        results = lower()
    except NeedsStatic as needs:
        return Refused(source, str(needs), needs=needs)
    except (Unsupported, Error) as error:
        return Refused(source, str(error))
    except (AttributeError, TypeError) as error:
        # Ours: a bug, or a check that is missing. It need not stop a model that skips the node.
        if os.environ.get("SPARSEJIT_STRICT") == "1":
            raise
        return Refused(source, f"sparsejit failed on it: {type(error).__name__}: {error}")
    except (ArithmeticError, LookupError, ValueError) as error:
        # Operands and attributes of the right kinds may still hold any numbers.
        return Refused(source, f"malformed node: {type(error).__name__}: {error}")
    if (noted := _noted.get(None)) is not None and not ir.current().depth:
        noted.pop(source, None)
        noted[source] = results
    return results


def declare_inputs(
    specs: Mapping[str, Spec], known: Known
) -> tuple[dict[str, Value], dict[Value, str]]:
    """Add the graph's inputs. Gives the value to use for each part, and the names of open ones."""
    values, open_inputs = {}, {}
    types = [type for spec in specs.values() for type in spec.part_types()]
    for name, type in zip(ir.part_names(specs), types, strict=True):
        told = known.get(name, type)
        if isinstance(told, TensorType):
            values[name] = ir.current().input(told)
            open_inputs[values[name]] = name
        else:
            values[name] = ir.constant(told)
            ir.current().input(values[name].type)
    return values, open_inputs


def _inputs_that_tell(needs: NeedsStatic, inputs: Mapping[Value, str]) -> dict[str, Level]:
    """The least that a request could tell us next, on the way to what a lowering needs."""
    by_value, by_shape = _ancestors(needs.value)
    small = [
        x for x in by_value | by_shape if x in inputs and x.dtype != ir.STRING and _is_small(x)
    ]
    wanted: dict[str, Level] = {}
    if needs.what == "value":
        wanted = {inputs[x]: "value" for x in small if x in by_value}
    # Inside a loop the trail ends at the loop's variables, so any input may be the one.
    for candidates in ([x for x in inputs if x in by_value or x in by_shape], list(inputs)):
        wanted = wanted or {inputs[x]: "rank" for x in candidates if x.shape is None}
        wanted = wanted or {inputs[x]: "shape" for x in candidates if None in x.dims}
        wanted = wanted or {inputs[x]: "value" for x in small if not ir.is_float(x.dtype)}
    return wanted


def _is_small(value: Value) -> bool:
    size = None if value.shape is None else ir.product(value.shape)
    return size is not None and size <= _LARGEST_BOUND_INPUT


def _ancestors(value: Value) -> tuple[set[Value], set[Value]]:
    """The values whose contents it depends on, and those that it reaches through a `shape`."""
    found: tuple[set[Value], set[Value]] = (set(), set())
    pending = [(value, False)]
    while pending:
        value, by_shape = pending.pop()
        if value not in found[by_shape]:
            found[by_shape].add(value)
            if value.producer is not None:
                by_shape = by_shape or value.producer.op == "shape"
                pending += [(operand, by_shape) for operand in value.producer.inputs]
    return found


def lower_for(front_end: FrontEnd, arrays: Mapping[str, Array]) -> Module:
    """The unoptimised module, knowing no more of these inputs (by part name) than it asks for."""
    known: dict[str, TensorType | Array] = {}
    while True:
        try:
            return front_end.lower(known)
        except NeedsInputs as needs:
            for name, level in needs.levels.items():
                array = arrays[name]
                shape = array.shape if level == "shape" else (None,) * array.ndim
                known[name] = array if level == "value" else TensorType(array.dtype, shape)
