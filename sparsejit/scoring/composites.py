"""Inputs that a signature lists part by part, and that a row gives as one list."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

from jax_kernels.host.arrays import splits_of
from sparsejit.converter import ir
from sparsejit.converter.ir import Spec
from sparsejit.scoring.lists import Lists


class Ragged(NamedTuple):
    """The names of the inputs that are its parts."""

    values: str
    splits: tuple[str, ...]

    def parts(self, lists: Lists) -> dict[str, Any]:
        splits = dict(zip(self.splits, map(splits_of, lists.lengths), strict=True))
        return {self.values: lists.values, **splits}


def join_parts(specs: Mapping[str, Spec]) -> tuple[dict[str, Spec], dict[str, Ragged]]:
    """The inputs with each ragged or flattened sparse tensor as one, and the ragged ones' parts."""
    joined, ragged = dict(specs), {}
    known = {alias: name for name, spec in specs.items() for alias in (name, *spec.aliases)}
    for alias, name in known.items():
        whole, spec = alias.removesuffix("/values"), specs[name]
        levels = (known.get(f"{whole}/row_splits_{level}", "") for level in itertools.count())
        if whole != alias and (splits := tuple(itertools.takewhile(bool, levels))):
            if name not in joined:  # it has been joined under another name
                continue
            ragged[whole] = Ragged(name, splits)
            for part in (name, *splits):
                joined.pop(part, None)
            inner = (spec.shape or ())[1:]
            joined[whole] = Spec(spec.dtype, (None,) * (len(splits) + 1) + inner)
        elif alias == name and (rank := _flattened_sparse_rank(name, joined)):
            del joined[f"{name}_2"]
            joined[name] = Spec(joined.pop(f"{name}_1").dtype, (None,) * rank, sparse=True)
    return joined, ragged


def other_names(specs: Mapping[str, Spec], ragged: Mapping[str, Ragged]) -> dict[str, str]:
    """For the file's own name of an input that has a better one, that better one."""
    parts = {part for each in ragged.values() for part in (each.values, *each.splits)}
    wholes = {name: name for name in specs if name not in parts}
    wholes |= {each.values: name for name, each in ragged.items()}
    return {
        specs[part].aliases[0].removesuffix("/values"): name
        for part, name in wholes.items()
        if specs[part].aliases
    }


def _flattened_sparse_rank(name: str, specs: Mapping[str, Spec]) -> int:
    """TensorFlow 2 makes x, x_1 and x_2 of a sparse x, and does not always record that it did."""
    parts = [specs.get(part) for part in (name, f"{name}_1", f"{name}_2")]
    match [part and not part.sparse and (part.dtype == ir.INT64, part.shape) for part in parts]:
        case [(True, (None, int(rank))), (_, (None,)), (True, (int(length),))]:
            return rank if rank == length > 1 else 0
    return 0
