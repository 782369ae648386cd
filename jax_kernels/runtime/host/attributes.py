"""A node's attributes as its native step takes them, with what only Python can work out."""

from typing import Any

from jax_kernels.host import characters, normalization, regex
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Node
from sparsejit.converter.ir.interpreter import located
from sparsejit.converter.unicode import white_space


def native_attributes(node: Node) -> dict[str, Any]:
    # A step knows the dtypes of its results.
    attributes = {name: x for name, x in node.attrs.items() if name != "dtype"}
    try:
        return _TRANSLATIONS.get(node.op, dict)(**attributes)
    except ModelError as error:
        raise located(error, node) from None


def _signed(word: int) -> int:
    return (int(word) + 2**63) % 2**64 - 2**63


def _string_hash(key: tuple[int, ...], **others: Any) -> dict[str, Any]:
    return {"key": [*map(_signed, key)], **others}


def _cross(seed: int | None, **others: Any) -> dict[str, Any]:
    return {"seed": seed and _signed(seed), **others}


def _string_transform(function: str) -> dict[str, Any]:
    if not function.endswith("_utf8"):
        return {"function": function}
    return {"function": function, "changes": characters.case_changes(function == "upper_utf8")}


def _find_tokens(patterns: tuple[bytes, ...], **others: Any) -> dict[str, Any]:
    for pattern in patterns:
        regex.longest_matcher(pattern)  # Refuses a bad one.
    described = [(pattern, regex.character_set(pattern)) for pattern in patterns]
    return {"patterns": described, "library": regex.library(), **others}


def _regex_match(pattern: bytes) -> dict[str, Any]:
    regex.matcher(pattern)  # Refuses a bad one.
    return {"pattern": pattern, "library": regex.library()}


def _regex_replace(pattern: bytes, rewrite: bytes, replace_all: bool) -> dict[str, Any]:
    pieces = regex.rewrite_pieces(pattern, rewrite, replace_all)
    if pieces is None:
        return {"applies": False}
    return {
        **_regex_match(pattern),
        "applies": True,
        "pieces": pieces,
        "replace_all": replace_all,
        "character_set": regex.character_set(pattern) if replace_all else None,
    }


def _split_at_matches(pattern: bytes, keep: bytes, stops_at_nul: bool) -> dict[str, Any]:
    regex.compiled(keep)  # Refuses a bad one.
    whole = regex.is_one_group(pattern)
    return {
        **_regex_match(pattern),
        "keep": keep,
        "stops_at_nul": stops_at_nul,
        "group": None if not regex.compiled(pattern).groups else 0 if whole else 1,
        "sets": regex.alternative_sets(pattern[1:-1]) if whole else None,
    }


def _normalize_utf8(form: str, replace_invalid: bool) -> dict[str, Any]:
    return {"replace_invalid": replace_invalid, **normalization.tables(form)._asdict()}


_TRANSLATIONS: dict[str, Any] = {
    "string_hash": _string_hash,
    "cross": _cross,
    "find_tokens": _find_tokens,
    "string_transform": _string_transform,
    "regex_match": _regex_match,
    "split_at_matches": _split_at_matches,
    "split_at_flags": lambda: {"spaces": [*white_space()]},
    "normalize_utf8": _normalize_utf8,
    "regex_replace": _regex_replace,
}
