"""Unicode's normalization forms.

Python's own tables are as old as the interpreter, so a model's answers would depend on it, and
lack characters that tensorflow-text knows.
"""

import functools
from functools import partial
from typing import NamedTuple

import regex
import unicodedata2 as unicodedata

from jax_kernels.host.arrays import Routine, map_strings
from sparsejit.converter.unicode import characters

_FOLDED = "NFKC_Casefold"


class Tables(NamedTuple):
    """A form, as its native step takes it. Each entry is a string that starts with its key."""

    decompositions: list[str]
    classes: list[str]  # a mark, and the character whose number is its combining class
    compositions: list[str]  # two characters, and the one that they make


def normalizer(form: str, replace_invalid: bool) -> Routine:
    """strings -> the same in that form. A byte that is not UTF-8 combines with nothing."""
    errors = "replace" if replace_invalid else "surrogateescape"

    def normalize(string: bytes) -> bytes:
        if string.isascii():
            return string.lower() if form == _FOLDED else string
        return _normalize(form, string.decode(errors=errors)).encode(errors=errors)

    return partial(map_strings, normalize, object)


def _normalize(form: str, text: str) -> str:
    if form == _FOLDED:
        form, text = "NFC", text.translate(_foldings())
    return unicodedata.normalize(form, text)


def _newer_cases() -> dict[int, str]:
    """The case folding of letters that are too new for `str.casefold`."""
    folding = characters(r"\p{Changes_When_Casefolded}")
    cased = map(str.casefold, characters(r"\p{Changes_When_Casemapped}"))
    folded = " ".join(x for x in cased if x not in folding)
    partners = {x: regex.search(f"(?fi){x}", folded) for x in folding if x.casefold() == x}
    return {ord(x): partner[0] for x, partner in partners.items() if partner}


@functools.cache
def _foldings() -> dict[int, str]:
    """NFKC_Casefold of each character that it changes, as the standard derives it."""
    ignorable = dict.fromkeys(map(ord, characters(r"\p{Default_Ignorable_Code_Point}")))
    changes = _newer_cases() | ignorable

    def fold(text: str) -> str:
        folded = unicodedata.normalize("NFKC", text.casefold().translate(changes))
        return text if folded == text else fold(folded)

    changing = characters(r"\p{NFKC_QC=N}\p{Changes_When_Casefolded}\p{DI}")
    return {ord(character): fold(character) for character in changing}


@functools.cache
def tables(form: str) -> Tables:
    decompose = partial(unicodedata.normalize, "NFKD" if "K" in form else "NFD")
    foldings = _foldings() if form == _FOLDED else {}
    changing = {*characters(r"\p{NFKD_QC=N}"), *map(chr, foldings)}
    decompositions = [x + y for x in changing if (y := decompose(x.translate(foldings))) != x]
    classes = [x + chr(unicodedata.combining(x)) for x in characters(r"\P{ccc=0}")]
    return Tables(decompositions, classes, [] if form.endswith("D") else _compositions())


@functools.cache
def _compositions() -> list[str]:
    def pair(whole: str) -> str:
        listed = unicodedata.decomposition(whole).split()
        if len(listed) == 2:
            return "".join(chr(int(part, 16)) for part in listed)
        letters = unicodedata.normalize("NFD", whole)  # Hangul is not listed in pairs.
        return _normalize("NFC", letters[:-1]) + letters[-1]

    pairs = ((pair(whole), whole) for whole in characters(r"\p{NFD_QC=N}"))
    return [two + x for two, x in pairs if len(two) == 2 and unicodedata.normalize("NFC", two) == x]
