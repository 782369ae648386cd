"""What a program is made of, read from the texts that JAX and XLA write."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

_COMPUTATION = re.compile(r"(ENTRY )?%?([\w.\-]+) .*\{$")
# The type between the name and the opcode may have brackets, as in f32[8]{0:T(128)}.
_OPCODE = re.compile(r" = .*?(?<=[\]})]) ([a-z][\w\-]*)\(")
_CALLED = re.compile(
    r"(?:body|condition|to_apply|calls|(?:true|false)_computation|branch_computations)="
    r"(\{[^}]*\}|[%\w.\-]+)"
)
_CONTAINERS = {"while", "conditional", "call", "async-start"}
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
_FREE |= {"add-dependency", "opt-barrier"}
_THUNK = re.compile(r"^\s*\d+: (k\w+)", re.MULTILINE)
_THUNK_CONTAINERS = {"kWhile", "kConditional", "kSequential", "kCommandBuffer"}
_PRODUCTS = ("stablehlo.dot_general", "stablehlo.convolution")
# A Python number is a float64 scalar until it is converted, which is done while compiling.
_OF_LITERALS = ("stablehlo.constant", "stablehlo.convert")
_WIDE = re.compile(r"[<x](?:u?i|f)64>")


class Steps(NamedTuple):
    launches: int
    loops: int
    conditionals: int


def steps(hlo: str) -> Steps:
    """Of an optimised program. What a loop or any arm of a conditional holds counts once."""
    lines: dict[str, list[str]] = {}
    entry, body = "", list[str]()
    for line in hlo.splitlines():
        if header := _COMPUTATION.match(line):
            body = lines[header[2]] = []
            entry = header[2] if header[1] else entry
        else:
            body.append(line)

    def opcodes(name: str) -> Iterator[str]:
        for line in lines[name]:
            if found := _OPCODE.search(line):
                yield found[1]
                for names in _CALLED.findall(line) if found[1] in _CONTAINERS else ():
                    for called in re.findall(r"[\w.\-]+", names):
                        yield from opcodes(called)

    counts = Counter(opcodes(entry))
    idle = _FREE | _CONTAINERS
    launches = sum(n for op, n in counts.items() if op not in idle and not op.endswith("-done"))
    return Steps(launches, counts["while"], counts["conditional"])


def thunk_launches(thunks: str) -> int:
    """The kernels, library calls and copies of a GPU program. One sort may be several kernels."""
    return sum(kind not in _THUNK_CONTAINERS for kind in _THUNK.findall(thunks))


def operations(lowered: Any) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each StableHLO op that is handed to the compiler, with its operands' and results' types."""

    def within(operation: Any) -> Iterator[Any]:
        for region in operation.regions:
            for block in region.blocks:
                for inner in block.operations:
                    yield inner.operation
                    yield from within(inner.operation)

    for op in within(lowered.compiler_ir().operation):
        if not op.name.startswith(("func.", "sdy.")) and op.name != "stablehlo.return":
            yield op.name, [str(x.type) for x in op.operands], [str(x.type) for x in op.results]


def beyond_a_tpu(lowered: Any) -> set[str]:
    """What a TPU's compiler is known to reject, or to do inexactly. It may reject more."""
    found = set()
    for name, ins, outs in operations(lowered):
        types = " ".join(ins + outs)
        if name in _OF_LITERALS and "xf64>" not in types:
            continue
        if "f64>" in types or (name in _PRODUCTS and _WIDE.search(types)):
            found.add(f"{'float64' if 'f64>' in types else '64-bit'} {name}")
    return found


def wide_ops(lowered: Any) -> tuple[int, int]:
    """How many ops take or give a 64-bit type, and how many ops there are."""
    wide = [bool(_WIDE.search(" ".join(ins + outs))) for _, ins, outs in operations(lowered)]
    return sum(wide), len(wide)
