"""Whether a node fits its lowering. A file may give any op any operands and attributes.

The lowering's own signature is the schema: its parameters, and the types that annotate them.
"""

import functools
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sparsejit.converter.ir import Value

# Files blur these: ONNX writes a flag as an integer.
_STAND_INS: dict[type, tuple[type, ...]] = {bool: (int,), float: (float, int)}


class Parameters:
    def __init__(self, function: Callable[..., Any], takes_site: bool) -> None:
        parameters = list(inspect.signature(function, eval_str=True).parameters.values())
        self._takes_site = takes_site
        self._attrs = {p.name: p for p in parameters if p.kind == p.KEYWORD_ONLY}
        self._operands = [p for p in parameters[takes_site:] if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._rest = next((p for p in parameters if p.kind == p.VAR_POSITIONAL), None)
        self._fewest = sum(p.default is p.empty for p in self._operands)

    def misfit(self, operands: Sequence[Any], attrs: Mapping[str, Any]) -> str:
        """What is wrong with a node that has these, if anything."""
        count = len(operands)
        if count < self._fewest:
            return f"it has {count} inputs, and needs {self._fewest}"
        if count > len(self._operands) and self._rest is None:
            return f"it has {count} inputs, and takes {len(self._operands)}"
        for place, operand in enumerate(operands):
            parameter = self._operands[place] if place < len(self._operands) else self._rest
            if parameter and not self._takes(parameter.annotation, operand):
                kind = "tensor" if isinstance(operand, Value) else type(operand).__name__
                return f"input {place} ('{parameter.name}') cannot be a {kind}"
        for name, parameter in self._attrs.items():
            if name not in attrs:
                if parameter.default is parameter.empty:
                    return f"attribute '{name}' is missing"
            elif not _test_for(parameter.annotation)(attrs[name]):
                return f"attribute '{name}' cannot be {attrs[name]!s:.60}"
        return ""

    def _takes(self, hint: Any, operand: Any) -> bool:
        """ONNX's schemas say what may be absent. A lowering with a site reads variables itself."""
        return operand is None or (self._takes_site and hint is Value) or _test_for(hint)(operand)


@functools.cache
def _test_for(hint: Any) -> Callable[[Any], bool]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        tests = [_test_for(each) for each in arguments]
        return lambda x: any(test(x) for test in tests)
    if origin is Sequence or (origin is tuple and arguments[1:] == (...,)):
        test = _test_for(arguments[0])
        return lambda x: isinstance(x, tuple | list) and all(map(test, x))
    kind = origin or hint
    if kind in (Any, inspect.Parameter.empty) or not isinstance(kind, type):
        return lambda x: True
    kinds = _STAND_INS.get(kind, kind)
    return lambda x: isinstance(x, kinds)
