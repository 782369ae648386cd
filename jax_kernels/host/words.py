"""Find the words of UTF-8 text as onnxruntime's Tokenizer does."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from jax_kernels.host import regex, tokens
from jax_kernels.host.arrays import TupleRoutine, decoded


def token_finder(patterns: Sequence[bytes], between: bool, shortest: int) -> TupleRoutine:
    """strings -> a sparse matrix of tokens. See the core op `find_tokens`."""
    compiled = [regex.longest_matcher(pattern) for pattern in patterns]
    cut = _between_matches if between else _matches

    def tokenize(text: bytes) -> list[bytes]:
        characters, pieces = decoded(text), [text]
        for pattern in compiled:
            pieces = [token for piece in pieces for token in cut(pattern, piece, shortest)]
        return pieces if compiled else [character.encode() for character in characters]

    return partial(tokens.split_each, tokenize)


def _matches(pattern: Any, text: bytes, shortest: int) -> Iterator[bytes]:
    at = 0
    while at < len(text) and (match := pattern.search(text, at)):
        if len(decoded(match[0])) >= shortest:
            yield match[0]
            at = match.end()
        else:
            at = _next_character(text, match.start())


def _between_matches(pattern: Any, text: bytes, shortest: int) -> Iterator[bytes]:
    """As in onnxruntime, the character after an empty match is lost."""
    at = 0
    while at < len(text):
        match = pattern.search(text, at)
        start, end = match.span() if match else (len(text), len(text))
        if len(decoded(text[at:start])) >= shortest:
            yield text[at:start]
        at = end if end > start else _next_character(text, start)


def _next_character(text: bytes, at: int) -> int:
    at += 1
    while at < len(text) and text[at] & 0xC0 == 0x80:
        at += 1
    return at
