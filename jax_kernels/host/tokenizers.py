"""Cutting strings into tokens with their byte offsets, as tensorflow-text does."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from jax_kernels.host import regex
from jax_kernels.host.arrays import (
    Array,
    TupleRoutine,
    decoded,
    elements,
    row_lengths,
    splits_of,
    tensor,
)
from sparsejit.converter import limits
from sparsejit.converter.errors import InputError
from sparsejit.converter.unicode import white_space

Token = tuple[bytes, int, int]  # its text, start and end

# A character as ICU steps over it: an ill-formed one is its longest good start, or one byte.
_CHARACTER = re.compile(
    rb"[\xc2-\xdf][\x80-\xbf]"
    rb"|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf])[\x80-\xbf]?"
    rb"|(?:\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3][\x80-\xbf])[\x80-\xbf]{0,2}|.",
    re.DOTALL,
)
# A character whose first byte alone gives its length.
_UNCHECKED_CHARACTER = re.compile(
    rb"[\xc0-\xdf].?|[\xe0-\xef].{0,2}|[\xf0-\xff].{0,3}|.", re.DOTALL
)


def _ragged(rows: Iterable[Iterable[Token]]) -> tuple[Array, ...]:
    listed = [list(row) for row in rows]
    texts, starts, ends = ([token[i] for row in listed for token in row] for i in range(3))
    splits = splits_of([len(row) for row in listed])
    return tensor(texts), splits, np.array(starts, np.int64), np.array(ends, np.int64)


def character_replacer(old: Array, new: Array, with_offsets: bool, strict: bool) -> TupleRoutine:
    changes = dict(zip(elements(old), elements(new), strict=True))

    def sources(string: bytes) -> Iterator[int]:
        for character in _CHARACTER.finditer(string):
            text = changes.get(character[0])
            yield from range(*character.span()) if text is None else [character.start()] * len(text)
        yield len(string)

    def replace(strings: Array) -> tuple[Array, ...]:
        for string in elements(strings) if strict else ():
            decoded(string)
        pieces = [[changes.get(x, x) for x in _CHARACTER.findall(s)] for s in elements(strings)]
        sizes = [sum(map(len, each)) + 1 for each in pieces]
        limits.check_allocation([sum(sizes)], 8 if with_offsets else 1)
        texts = tensor(map(b"".join, pieces), np.shape(strings))
        if not with_offsets:
            return texts, np.empty(0, np.int64), np.empty(0, np.int64)
        offsets = (offset for string in elements(strings) for offset in sources(string))
        return texts, tensor(offsets, dtype=np.int64), splits_of(sizes)

    return replace


def match_splitter(pattern: bytes, keep: bytes, stops_at_nul: bool) -> TupleRoutine:
    delimiter, kept = regex.compiled(pattern), regex.compiled(keep)

    def split(string: bytes) -> Iterator[Token]:
        string, at = string.partition(b"\0")[0] if stops_at_nul else string, 0
        # A view, since ^ and \b are to see nothing before the rest of the string.
        view: Any = memoryview(string)
        while delimiter.groups and (match := delimiter.search(view[at:])):
            if match.end() == 0 or match.start(1) < 0:
                raise InputError(
                    f"the pattern {pattern[:80]!r} finds no delimiter to pass at byte "
                    f"{at + match.start()} of {string[:80]!r}"
                )
            start, end = at + match.start(1), at + match.end(1)
            if start > at:
                yield string[at:start], at, start
            if keep and kept.fullmatch(string[start:end]):
                yield string[start:end], start, end
            at += match.end()
        if at < len(string):
            yield string[at:], at, len(string)

    return lambda strings: _ragged(map(split, elements(strings)))


def character_splitter(bitmap: bytes) -> TupleRoutine:
    points = np.flatnonzero(np.unpackbits(np.frombuffer(bitmap, np.uint8), bitorder="little"))
    cuts = {chr(x).encode() for x in points.tolist() if x < 0xD800 or 0xE000 <= x <= 0x10FFFF}

    def split(string: bytes) -> Iterator[Token]:
        start = 0
        for character in _CHARACTER.finditer(string):
            if character[0] in cuts:
                if start < character.start():
                    yield string[start : character.end() - 1], start, character.end() - 1
                start = character.end()
        if start < len(string):
            yield string[start:], start, len(string)

    return lambda strings: _ragged(map(split, elements(strings)))


def split_at_flags(
    strings: Array, flags: Array, splits: Array, at_spaces: Array
) -> tuple[Array, ...]:
    counts = row_lengths(splits, flags.size).tolist()
    if len(counts) != np.size(strings):
        raise InputError(f"{np.size(strings)} strings have {len(counts)} rows of labels")
    if np.ndim(at_spaces):
        raise InputError("whether to split at white space must be a scalar")
    spaces, listed = {x.encode() for x in white_space()}, flags.ravel().tolist()

    def split(string: bytes, first: int, count: int) -> list[Token]:
        characters = list(_UNCHECKED_CHARACTER.finditer(string))
        if len(characters) > count:
            raise InputError(f"{count} labels are too few for the string {string[:80]!r}")
        tokens: list[list[re.Match[bytes]]] = []
        for flag, character in zip(listed[first : first + count], characters, strict=False):
            if character[0] in spaces:
                continue
            if flag or not tokens or (at_spaces and tokens[-1][-1].end() < character.start()):
                tokens.append([])
            tokens[-1].append(character)
        return [(b"".join(x[0] for x in run), run[0].start(), run[-1].end()) for run in tokens]

    return _ragged(map(split, elements(strings), splits.tolist(), counts))


def piece_splitter(
    vocabulary: Array,
    suffix_mark: bytes,
    unknown: bytes | None,
    max_word_bytes: int,
    max_piece_characters: int,
    split_unknown: bool,
    splits_mark: bool,
) -> TupleRoutine:
    known = set(elements(vocabulary))
    longest = max(map(len, known), default=0)
    most = min(longest, max_piece_characters) if max_piece_characters > 0 else longest
    marked_unknown = None if unknown is None else suffix_mark + unknown

    def split(word: bytes) -> list[Token]:
        whole = [(word if unknown is None else unknown, 0, len(word))]
        if len(word) > max_word_bytes:
            return whole
        bounds = [0, *(character.end() for character in _CHARACTER.finditer(word))]
        pieces, first = [], 0
        is_marked = not splits_mark and word.startswith(suffix_mark) and word != suffix_mark
        least_end = len(suffix_mark) + 1 if is_marked else 0
        while (start := bounds[first]) < len(word):
            mark = suffix_mark if start else b""
            for last in range(min(first + most, len(bounds) - 1), first, -1):
                if (piece := mark + word[start : bounds[last]]) in known and bounds[
                    last
                ] >= least_end:
                    break
            else:
                if not split_unknown:
                    return whole
                last = first + 1
                stand_in = marked_unknown if start else unknown
                piece = mark + word[start : bounds[last]] if stand_in is None else stand_in
            pieces.append((piece, start, bounds[last]))
            first = last
        return pieces

    def split_all(words: Array) -> tuple[Array, ...]:
        if split_unknown and unknown is None:
            limits.check_allocation([sum(map(len, elements(words))), len(suffix_mark) + 1], 1)
        return _ragged(map(split, elements(words)))

    return split_all
