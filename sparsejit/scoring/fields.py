"""The named values that make up a row, and matching a file's names to theirs."""

import difflib
import functools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.errors import InputError

Note = Callable[[str], None]  # tells the user of something that is no error

_MOST_NOTES = 20


@dataclass(frozen=True)
class Field:
    """An input of the model, or a feature of the tf.Example that it takes."""

    name: str
    dtype: np.dtype
    shape: ir.Shape  # of one row's value
    required: bool
    is_feature: bool = False

    @property
    def is_list(self) -> bool:
        return self.shape is not None and ir.product(self.shape) != 1


def as_list(value: Any) -> Sequence[Any]:
    """A lone value stands for a list of one."""
    if isinstance(value, np.ndarray):
        return list(np.atleast_1d(value))
    return value if isinstance(value, list | tuple) else [value]


def scalars(array: ir.Array) -> list[Any]:
    """The elements. Floats keep their type, which tells whether one can be taken as an integer."""
    return list(array.flat) if ir.is_float(array.dtype) else array.ravel().tolist()


def listed(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names)) or "none"


def did_you_mean(name: str, candidates: Iterable[str]) -> str:
    by_plain = {_plain(candidate): candidate for candidate in candidates}
    close = difflib.get_close_matches(_plain(name), by_plain, 1, cutoff=0.7)
    return f" (did you mean {by_plain[close[0]]!r}?)" if close else ""


def _plain(name: str) -> str:
    """Without the differences that typing makes: case, spaces, and how words are joined."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", " ", name.removesuffix(":0")).strip().casefold()


def find_kept(name: str, header: Sequence[str], source: str) -> int:
    """The place of a column that is to be kept."""
    found = [place for place, given in enumerate(header) if given == name] or [
        place for place, given in enumerate(header) if _plain(given) == _plain(name)
    ]
    if not found:
        raise InputError(f"{source} has no column {name!r} to keep{did_you_mean(name, header)}")
    if len(found) > 1:
        raise InputError(f"{source} has more than one column {name!r} to keep")
    return found[0]


class Names:
    """Matches names as they are typed to those of the fields."""

    def __init__(
        self, fields: Collection[str], note: Note, aliases: Mapping[str, str] | None = None
    ) -> None:
        self._fields, self._note = fields, note
        counts = Counter(map(_plain, fields))
        self._by_plain = {_plain(name): name for name in fields if counts[_plain(name)] == 1}
        for alias, name in (aliases or {}).items():
            if name in fields and not counts[_plain(alias)]:
                self._by_plain[_plain(alias)] = name
        self._noted: set[str] = set()
        self._expected: set[str] = set()
        self.match = functools.lru_cache(maxsize=1024)(self._match)

    def expect(self, names: Iterable[str]) -> None:
        """These have a use outside the model, so they earn no note."""
        self._expected.update(map(_plain, names))

    def find(self, given: object) -> str | None:
        if not isinstance(given, str):
            return None
        return given if given in self._fields else self._by_plain.get(_plain(given))

    def _match(self, given: Sequence[str]) -> list[str | None]:
        """The field for each name, or None. Names that are not used are noted, once."""
        found = [self.find(name) for name in given]
        if given and not any(found):
            raise InputError(
                f"it has {listed(given)}, none of which the model reads: "
                f"it reads {listed(self._fields)}"
            )
        for field, count in Counter(filter(None, found)).items():
            if count > 1:
                twins = (name for name, f in zip(given, found, strict=True) if f == field)
                raise InputError(f"{field!r} is given more than once, as {listed(twins)}")
        unused = [str(name) for name, f in zip(given, found, strict=True) if name and not f]
        unused = [name for name in unused if _plain(name) not in self._expected]
        fresh = [name for name in dict.fromkeys(unused) if name not in self._noted]
        if fresh and len(self._noted) < _MOST_NOTES:
            self._noted.update(fresh)
            absent = [name for name in self._fields if name not in found]
            described = (f"{name!r}{did_you_mean(name, absent)}" for name in fresh)
            self._note(f"the model does not read {', '.join(described)}")
        return found
