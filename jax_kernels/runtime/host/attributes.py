"""A node's attributes as its native step takes them, with what only Python can work out."""

from typing import Any

from jax_kernels.host import characters, regex
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Node
from sparsejit.converter.ir.interpreter import located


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


_TRANSLATIONS: dict[str, Any] = {
    "string_hash": _string_hash,
    "cross": _cross,
    "find_tokens": _find_tokens,
    "string_transform": _string_transform,
    "regex_match": _regex_match,
    "regex_replace": _regex_replace,
}
