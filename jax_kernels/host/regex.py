"""Regular expressions in RE2's dialect, which is TensorFlow's."""

import re
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import re2

from jax_kernels.host.arrays import Routine, map_strings
from sparsejit.converter.errors import ModelError

# Patterns that are one character of a set, or a run of them. An ASCII set has no other members.
_ASCII_ESCAPE = rb"\\[!-/:-@\[-`{-~dswtnrf]"
_LITERAL = rb"[\w !\"#%&',\-/:;<=>@`~]"
_NAMED_CLASS = rb"(?<!-)\[:[a-z]+:\]|\[(?!:)"
_ASCII_CLASS = rb"\[(?!\^)(?:%s|%s|[^\[\]\\\x80-\xff])++\]" % (_ASCII_ESCAPE, _NAMED_CLASS)
_ANY_CLASS = rb"\[\^?+(?:\\.|%s|[^\[\]\\])++\]" % _NAMED_CLASS
_CHARACTER_SET = re.compile(
    rb"(?:(?P<ascii>%s|%s|%s)|%s|\.|\\[DSW]|\\[pP](?:[A-Z]|\{\^?\w+\}))(?P<run>\+)?"
    % (_ASCII_ESCAPE, _LITERAL, _ASCII_CLASS, _ANY_CLASS)
)
_REWRITE_PIECE = re.compile(rb"\\(.?)|[^\\]+", re.DOTALL)
# RE2 takes surrogates as characters, unlike Python's decoder.
_WIDE_CHARACTER = re.compile(
    rb"[\xc2-\xdf][\x80-\xbf]|(?!\xe0[\x80-\x9f])[\xe0-\xef][\x80-\xbf]{2}"
    rb"|(?!\xf0[\x80-\x8f]|\xf4[\x90-\xbf])[\xf0-\xf4][\x80-\xbf]{3}"
)


class CharacterSet(NamedTuple):
    ascii_members: bytes
    is_run: bool
    is_ascii: bool


def library() -> str:
    """The file that holds RE2's machine code."""
    return str(re2._re2.__file__)


def character_set(pattern: bytes) -> CharacterSet | None:
    """If the pattern is one character of a set, or a run of them: that set, as RE2 reads it."""
    if not (spelled := _CHARACTER_SET.fullmatch(pattern)):
        return None
    expression = compiled(pattern)
    members = bytes(byte for byte in range(128) if expression.fullmatch(bytes([byte])))
    return CharacterSet(members, bool(spelled["run"]), bool(spelled["ascii"]))


def is_one_group(pattern: bytes) -> bool:
    """Whether the pattern's first group is all of it."""
    if not re.fullmatch(rb"\((?!\?).*\)", pattern, re.DOTALL) or b"\\Q" in pattern:
        return False
    try:
        compiled(pattern[1:-1])
    except ModelError:
        return False
    return True


def alternative_sets(pattern: bytes) -> list[tuple[bytes, bool]] | None:
    """If each alternative is one character of a set, or a run: it, and whether it is a run."""
    sets, at = [], 0
    while spelled := _CHARACTER_SET.match(pattern, at):
        sets.append((spelled[0], bool(spelled["run"])))
        if spelled.end() == len(pattern):
            return sets
        if not pattern.startswith(b"|", spelled.end()):
            break
        at = spelled.end() + 1
    return None


def matcher(pattern: bytes) -> Routine:
    """strings -> whether the pattern matches the whole of each."""
    expression = compiled(pattern)
    return partial(map_strings, lambda text: expression.fullmatch(text) is not None, np.bool_)


def longest_matcher(pattern: bytes) -> Any:
    """The compiled pattern, which of the leftmost matches finds the longest."""
    return compiled(pattern, longest=True)


def replacer(pattern: bytes, rewrite: bytes, replace_all: bool) -> Routine:
    r"""strings -> the same, with the first or every match rewritten. `\0` to `\9` name groups."""
    pieces = rewrite_pieces(pattern, rewrite, replace_all)
    if pieces is None:
        return partial(np.asarray, dtype=object)
    return partial(map_strings, partial(_replace, compiled(pattern), pieces, replace_all), object)


def rewrite_pieces(pattern: bytes, rewrite: bytes, replace_all: bool) -> list[bytes | int] | None:
    """The literals and group numbers that replace a match, or None if nothing is replaced."""
    pieces, complete = _parse_rewrite(rewrite)
    # RE2 leaves the text alone if the rewrite names a group that the pattern lacks. A bad escape
    # does the same to a single replacement, and ends the rewrite of a global one.
    groups = [int(digit) for digit in re.findall(rb"\\(?:(\d)|.)", rewrite, re.DOTALL) if digit]
    has_groups = max(groups, default=0) <= compiled(pattern).groups
    return pieces if has_groups and (complete or replace_all) else None


def compiled(pattern: bytes, longest: bool = False) -> Any:
    options = re2.Options()
    options.log_errors, options.longest_match = False, longest
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ModelError(f"{pattern!r} is not a regular expression: {reason}") from None


def _parse_rewrite(rewrite: bytes) -> tuple[list[bytes | int], bool]:
    """The literals and group numbers up to any bad escape, and whether that is all of them."""
    pieces: list[bytes | int] = []
    for piece in _REWRITE_PIECE.finditer(rewrite):
        escaped = piece[1]
        if escaped is None or escaped == b"\\":
            pieces.append(escaped or piece[0])
        elif escaped.isdigit():
            pieces.append(int(escaped))
        else:
            return pieces, False
    return pieces, True


def _replace(expression: Any, pieces: list[bytes | int], replace_all: bool, text: bytes) -> bytes:
    # re2's own `sub` follows Python's rules for empty matches and escapes, which differ.
    output = []
    at, last_end = 0, -1
    while at <= len(text) and (match := expression.search(text, at)):
        start, end = match.span()
        if end == last_end:
            # An empty match may not touch the previous match: move on by one character.
            wide = _WIDE_CHARACTER.match(text, at)
            end = wide.end() if wide else at + 1
            output.append(text[at:end])
            at = end
            continue
        output.append(text[at:start])
        output += [piece if isinstance(piece, bytes) else match[piece] or b"" for piece in pieces]
        at = last_end = end
        if not replace_all:
            break
    return b"".join([*output, text[at:]])
