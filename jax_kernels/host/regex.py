"""Regular expressions in RE2's dialect, which is TensorFlow's."""

import operator
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import re2

from jax_kernels.host.arrays import Routine, map_strings
from jax_kernels.host.characters import byte_mapper
from sparsejit.converter.errors import ModelError

Replace = Callable[[bytes], bytes]

_ASCII_ESCAPE = rb"\\[!-/:-@\[-`{-~dswtnrf]"
_LITERAL = rb"[\w !\"#%&',\-/:;<=>@`~]"
_CLASS_ITEM = rb"%s|\[:[a-z]+:\]|\[(?!:)|[^\[\]\\\x80-\xff]" % _ASCII_ESCAPE
# One character, or a run of them, from a set that is spelled in ASCII and may be negated.
_CHARACTER_SET = re.compile(
    rb"(?:%s|%s|\[(?P<negated>\^)?+(?:%s)++\])(?P<run>\+)?" % (_ASCII_ESCAPE, _LITERAL, _CLASS_ITEM)
)
_REWRITE_PIECE = re.compile(rb"\\(.?)|[^\\]+", re.DOTALL)
# RE2 takes surrogates as characters, unlike Python's decoder.
_WIDE_CHARACTER = re.compile(
    rb"[\xc2-\xdf][\x80-\xbf]|(?!\xe0[\x80-\x9f])[\xe0-\xef][\x80-\xbf]{2}"
    rb"|(?!\xf0[\x80-\x8f]|\xf4[\x90-\xbf])[\xf0-\xf4][\x80-\xbf]{3}"
)


def matcher(pattern: bytes) -> Routine:
    """strings -> whether the pattern matches the whole of each."""
    compiled = _compile(pattern)
    return partial(map_strings, lambda text: compiled.fullmatch(text) is not None, np.bool_)


def replacer(pattern: bytes, rewrite: bytes, replace_all: bool) -> Routine:
    r"""strings -> the same, with the first or every match rewritten. `\0` to `\9` name groups."""
    compiled = _compile(pattern)
    pieces, complete = _parse_rewrite(rewrite)
    # RE2 leaves the text alone if the rewrite names a group that the pattern lacks. A bad escape
    # does the same to a single replacement, and ends the rewrite of a global one.
    groups = [int(digit) for digit in re.findall(rb"\\(?:(\d)|.)", rewrite, re.DOTALL) if digit]
    if max(groups, default=0) > compiled.groups or not (complete or replace_all):
        return partial(np.asarray, dtype=object)
    replace: Replace = partial(_replace, compiled, pieces, replace_all)
    if not replace_all:
        return partial(map_strings, replace, object)

    # RE2's Python binding costs microseconds for each match, so the usual patterns go around it.
    characters = _CHARACTER_SET.fullmatch(pattern)
    if characters and not characters["negated"] and not characters["run"]:
        return byte_mapper(replace)
    if not groups:
        literal = b"".join(piece for piece in pieces if isinstance(piece, bytes))
        if characters:
            replace = _set_replacer(compiled, characters, literal, replace)
        elif re.fullmatch(_LITERAL + b"+", pattern):
            replace = operator.methodcaller("replace", pattern, literal)
    return partial(map_strings, replace, object)


def _set_replacer(
    compiled: Any, characters: re.Match[bytes], literal: bytes, general: Replace
) -> Replace:
    """The same replacement by Python's `re`, with RE2 saying which characters are in the set."""
    members = bytes(byte for byte in range(128) if compiled.fullmatch(bytes([byte])))
    if not members:
        return general
    simple = re.compile(b"[%s]%s" % (re.escape(members), characters["run"] or b""))
    replace = partial(simple.sub, literal.replace(b"\\", b"\\\\"))
    if characters["negated"]:
        return lambda text: replace(text) if text.isascii() else general(text)
    return replace


def _compile(pattern: bytes) -> Any:
    options = re2.Options()
    options.log_errors = False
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


def _replace(compiled: Any, pieces: list[bytes | int], replace_all: bool, text: bytes) -> bytes:
    # re2's own `sub` follows Python's rules for empty matches and escapes, which differ.
    output = []
    at, last_end = 0, -1
    while at <= len(text) and (match := compiled.search(text, at)):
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
