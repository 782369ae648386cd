"""Setting an oracle's lists of maps beside sparsejit's `[rows, classes]` arrays."""

from collections.abc import Mapping
from dataclasses import replace

from sparsejit.conformance.compare.answers import Answer
from sparsejit.converter.ir import Spec


def in_columns_of(specs: Mapping[str, Spec], want: Answer) -> tuple[Answer, str]:
    """The answer with each map's values in the order of our keys, and how the keys differ."""
    outputs, faults = dict(want.outputs), []
    for name in want.keys.keys() & specs.keys():
        ours, theirs = specs[name].keys or (), want.keys[name]
        if not len(outputs[name]):  # with no map, there is no key to compare
            outputs[name] = outputs[name].reshape(0, len(ours))
        elif len(ours) == len(theirs) and set(ours) == set(theirs):
            columns = {key: column for column, key in enumerate(theirs)}
            outputs[name] = outputs[name][:, [columns[key] for key in ours]]
        else:
            faults.append(f"'{name}': its keys are {[*ours]!r:.200}, expected {[*theirs]!r:.200}")
    return replace(want, outputs=outputs), "; ".join(sorted(faults))
