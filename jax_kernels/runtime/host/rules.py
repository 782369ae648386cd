"""Binds each core op that reads or makes strings to its routine in `jax_kernels.host`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jax_kernels.host import (
    binary,
    characters,
    crosses,
    csv,
    hashing,
    message_fields,
    normalization,
    numerals,
    records,
    regex,
    tensor_protos,
    tokenizers,
    tokens,
    whole_messages,
    words,
)
from jax_kernels.runtime.compiling.compiler import Compiler
from jax_kernels.runtime.custom_ops.on_host import host_step
from jax_kernels.runtime.custom_ops.step import CustomStep
from jax_kernels.runtime.devices.placement import Weights, find_device
from jax_kernels.runtime.options import Options
from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir.interpreter import Step, located

Rule = Callable[[ir.Node], Step]


def bind_host_op(node: ir.Node) -> Step | None:
    """The node's step for an `Interpreter`, or None if it is not a host op."""
    if node.op == "custom":
        return CustomStep(node, Weights(find_device(None)), Options(), Compiler(Options()))
    rule = HOST_RULES.get(node.op)
    try:
        return None if rule is None else rule(node)
    except ModelError as error:
        raise located(error, node) from None


def _made_by(factory: Callable[..., Step]) -> Rule:
    """For a factory whose parameters are the op's attributes."""
    return lambda node: factory(**node.attrs)


def _calling(function: Callable[..., Any]) -> Rule:
    """For a function that takes the op's operands, then its attributes."""
    return lambda node: partial(function, **node.attrs)


def _string_index(node: ir.Node) -> Step:
    find = hashing.finder(node.inputs[0].static())
    return lambda keys, queries: find(queries)


def _replace_characters(node: ir.Node) -> Step:
    old, new = (x.static() for x in node.inputs[:2])
    replace = tokenizers.character_replacer(old, new, **node.attrs)
    return lambda old, new, strings: replace(strings)


def _word_pieces(node: ir.Node) -> Step:
    split = tokenizers.piece_splitter(node.inputs[0].static(), **node.attrs)
    return lambda vocabulary, words: split(words)


def _parse_records(node: ir.Node) -> Step:
    features = [records.Feature(**f._asdict()) for f in ir.records.features_of(node)]
    parse = records.parser(features, node.attrs["sequence"])
    return lambda serialized, *defaults: parse(serialized)


def _cross(
    layouts: tuple[str, ...], ragged: bool, separator: bytes | None, buckets: int, seed: int | None
) -> Step:
    if separator is None:
        return crosses.hashed_cross(layouts, buckets, seed, ragged)
    return crosses.joined_cross(layouts, separator, ragged)


_TRANSFORMS: dict[str, Callable[[], Step]] = {
    "lower": partial(characters.case_changer, upper=False, utf8=False),
    "upper": partial(characters.case_changer, upper=True, utf8=False),
    "lower_utf8": partial(characters.case_changer, upper=False, utf8=True),
    "upper_utf8": partial(characters.case_changer, upper=True, utf8=True),
    "strip": lambda: characters.strip,
    "encode_base64": lambda: partial(binary.encode_base64, pad=False),
    "encode_padded_base64": lambda: partial(binary.encode_base64, pad=True),
    "decode_base64": lambda: binary.decode_base64,
}

HOST_RULES: dict[str, Rule] = {
    "host_custom": host_step,
    "parse_records": _parse_records,
    "string_index": _string_index,
    "string_hash": _made_by(hashing.hasher),
    "cross": _made_by(_cross),
    "string_transform": lambda node: _TRANSFORMS[node.attrs["function"]](),
    "string_length": _calling(characters.length),
    "substring": _calling(characters.substring),
    "regex_match": _made_by(regex.matcher),
    "regex_replace": _made_by(regex.replacer),
    "to_string": lambda node: numerals.formatter(node.inputs[0].dtype, **node.attrs),
    "to_number": _made_by(numerals.number_parser),
    "split_at_any": _made_by(tokens.delimiter_splitter),
    "split_at_separator": _made_by(tokens.separator_splitter),
    "find_tokens": _made_by(words.token_finder),
    "split_at_matches": _made_by(tokenizers.match_splitter),
    "split_at_characters": _made_by(tokenizers.character_splitter),
    "split_at_flags": _calling(tokenizers.split_at_flags),
    "replace_characters": _replace_characters,
    "word_pieces": _word_pieces,
    "normalize_utf8": _made_by(normalization.normalizer),
    "split_csv": _made_by(csv.field_splitter),
    "join": _made_by(tokens.joiner),
    "join_last_axis": _made_by(tokens.axis_joiner),
    "join_segments": _calling(tokens.join_segments),
    "ngrams": _made_by(tokens.ngrams),
    "decode_raw": _calling(binary.decode_raw),
    "decode_utf8": _calling(characters.decode_utf8),
    "encode_utf8": _calling(characters.encode_utf8),
    "encode_tensors": _calling(tensor_protos.encode_tensors),
    "decode_tensors": _calling(tensor_protos.decode_tensors),
    "serialize_tensor": _calling(tensor_protos.serialize_tensor),
    "parse_tensor": _calling(tensor_protos.parse_tensor),
    "decode_fields": _calling(message_fields.decode_fields),
    "encode_fields": _calling(message_fields.encode_fields),
    "rewrite_messages": _made_by(whole_messages.rewriter),
}
