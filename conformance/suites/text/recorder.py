"""Generates the cases of the `text` suite, and records tensorflow-text's answers.

`make record-text` runs it in an environment of its own, whose TensorFlow matches its
tensorflow-text, so it imports nothing of sparsejit. An archive has a folder for each case, with
`model/` and `requests.json`.
"""

import argparse
import json
import random
import re
import tempfile
import unicodedata
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_text as text
from tensorflow_text.python.ops import (
    fast_bert_normalizer,
    fast_wordpiece_tokenizer,
    regex_split_ops,
    split_merge_tokenizer,
    trimmer_ops,
    unicode_script_tokenizer,
    whitespace_tokenizer,
    wordpiece_tokenizer,
)

_ASCII = [*"aabbcAB1  ,.-#[\t\n\v", "ab", "abc", "##", "[unused1]", "  "]
_SPACES = [*"\x85\xa0\u1680\u2003\u2028\u3000\u200b\x1c"]
_MARKS = [*"\u0301\u0323\u0308\u0345\u0344\u05b0\u093c\u3099\u0f73\u0b3e\u0b47\xad\u034f\ufe0f"]
_LETTERS = [*"éÉßẞİǅΣςᾳΐﬃ①Å\u212b\uff21ｶ\uff9e"]
_LETTERS += [*"か本日。¿\u2019한하\u1112\u1161\u11abяक\u0958ก\u0e33😀𐐀𠀀\ufffd"]
_BROKEN = [b"\0", b"\xff", b"\x80", b"\xc3", b"\xe3\x80", b"\xf0\x9f\x98", b"\xed\xa0\x80"]
_BROKEN += [b"\xc0\xa0", b"\xe0\x80\xa0", b"\xf4\x90\x80\x80"]
_PIECES = """
[PAD] [UNK] [CLS] [SEP] [unused1] a b c 1 ab abc bca A ##a ##b ##c ##bc ##ab ##1 ##abca ,
. # ## ### e ##e é ##é ss ##ss 本 日 ##本 😀 ##😀 я ##я ##\u0301 ᄒ ##ᅡ -a
"""
_VOCABULARY = _PIECES.split()
_STRINGS = tf.TensorSpec([None], tf.string)

Feeds = dict[str, np.ndarray]


class Case(NamedTuple):
    function: Callable[
        ..., Any
    ]  # takes the inputs in order, and gives any nest of dense and ragged tensors
    inputs: dict[str, tf.TensorSpec]
    draw: Callable[[random.Random], Feeds]
    tracked: Any = None


def _string(rng: random.Random, broken: bool = True, longest: int = 9) -> bytes:
    alphabets = [
        _ASCII,
        _ASCII,
        [*"abc"],
        [*"#ab#"],
        _ASCII + _SPACES + _LETTERS,
        ["e", *_MARKS, *_LETTERS],
    ]
    parts = [x.encode() for x in rng.choice(alphabets)]
    parts += _BROKEN * (broken and rng.random() < 0.25)
    return b"".join(rng.choices(parts, k=rng.randint(0, longest)))


def _strings(rng: random.Random, broken: bool = True) -> Feeds:
    return {"x": np.array([_string(rng, broken) for _ in range(rng.randint(0, 8))], object)}


def _on_strings(function: Callable[..., Any], tracked: Any = None) -> Case:
    return Case(function, {"x": _STRINGS}, _strings, tracked)


def _splits(lengths: list[int], dtype: Any = np.int64) -> np.ndarray:
    return np.cumsum([0, *lengths]).astype(dtype)


def _table() -> Any:
    ids = [-1 if piece == "bca" else number for number, piece in enumerate(_VOCABULARY)]
    entries = tf.lookup.KeyValueTensorInitializer(_VOCABULARY, ids, tf.string, tf.int64)
    return tf.lookup.StaticHashTable(entries, -1)


def _regex_split(x: tf.Tensor) -> Any:
    patterns = [
        (r"(\s)", ""),
        (r"(\s+|[!-/]|[\p{P}]|\p{Han})", r"([!-/]|\p{Han})"),
        (r"(a|[a-c]+|[^\w]+)", r"([^ ]+)"),
        (r"(^a|\bb|c$)", "(.)"),
        (r"a(b*)c?", "b?"),
        (r"((?i)é|(ab)+)", "()"),
        ("a", "a"),
    ]
    split = regex_split_ops.gen_regex_split_ops.regex_split_with_offsets
    return [split(x, pattern, keep) for pattern, keep in patterns]


def _wordpiece() -> Case:
    table = _table()
    names = "suffix_indicator max_bytes_per_word use_unknown_token max_chars_per_token"
    names += " split_unknown_characters output_row_partition_type"
    options = [
        ("##", 100, True, 0, False, "row_splits"),
        ("##", 6, True, 2, True, "row_lengths"),
        ("-", 7, False, 0, True, "row_splits"),
        ("", 12, False, 1, False, "row_lengths"),
    ]
    split = wordpiece_tokenizer.gen_wordpiece_tokenizer.wordpiece_tokenize_with_offsets
    listed = [dict(zip(names.split(), each, strict=True)) for each in options]
    return _on_strings(
        lambda x: [split(x, table.resource_handle, unknown_token="<?>", **kw) for kw in listed],
        table,
    )


def _fast_wordpiece(splits_words: bool) -> Case:
    options: list[dict[str, Any]] = [{"vocab": _VOCABULARY}]
    if not splits_words:
        options += [
            {"vocab": [x for x in _VOCABULARY if x != "##"], "max_bytes_per_word": 6},
            {"vocab": ["?", "a", "ab", "c", "é"], "suffix_indicator": "", "unknown_token": "?"},
            {"vocab": _VOCABULARY, "suffix_indicator": "b"},
        ]
    models = [
        text.FastWordpieceTokenizer(no_pretokenization=not splits_words, **each)._model
        for each in options
    ]
    op = fast_wordpiece_tokenizer.gen_fast_wordpiece_tokenizer.fast_wordpiece_tokenize_with_offsets
    return _on_strings(lambda x: [op(x, model) for model in models])


def _fast_normalize() -> Case:
    model = text.FastBertNormalizer(lower_case_nfd_strip_accents=True)._model
    op = fast_bert_normalizer.gen_fast_bert_normalizer.fast_bert_normalize
    return _on_strings(lambda x: [op(x, model, True), op(x, model, False)[0]])


def _ngrams(x: tf.Tensor) -> Any:
    words = tf.strings.bytes_split(x)
    shapes = [words, words.to_tensor(), tf.RaggedTensor.from_row_starts(words, [0], validate=False)]
    join = text.Reduction.STRING_JOIN
    return [
        text.ngrams(y, n, reduction_type=join, string_separator="|") for y in shapes for n in (1, 3)
    ]


def _bert(method: str, **options: Any) -> Case:
    table = _table()
    return _on_strings(getattr(text.BertTokenizer(table, **options), method), table)


def _bert_pairs() -> Case:
    """The preprocessing of tensorflow-text's BERT guide."""
    table = _table()
    tokenizer = text.BertTokenizer(table, lower_case=True)

    def preprocess(x: tf.Tensor) -> Any:
        segments = [tokenizer.tokenize(each).merge_dims(1, 2) for each in (x, x[::-1])]
        trimmed = text.RoundRobinTrimmer(7).trim(segments)
        return [text.pad_model_inputs(y, 10) for y in text.combine_segments(trimmed, 2, 3)]

    return _on_strings(preprocess, table)


def _trimming(op: Callable[..., Any], values: Any, splits: Any) -> Case:
    def draw(rng: random.Random) -> Feeds:
        feeds: Feeds = {"budget": np.array(rng.randint(-1, 12), np.int32)}
        rows = rng.randint(0, 5)
        for i in range(3):
            lengths = [rng.choice([0, 1, 2, 3, 7]) for _ in range(rows)]
            numbers = np.arange(sum(lengths), dtype=np.int64)
            feeds[f"v{i}"] = (
                numbers.astype(bytes).astype(object) if values == tf.string else numbers
            )
            feeds[f"s{i}"] = _splits(lengths, splits.as_numpy_dtype)
        return feeds

    def trim(budget: tf.Tensor, *parts: tf.Tensor) -> Any:
        return [op(budget, parts[:count], parts[3 : 3 + count]) for count in (1, 2, 3)]

    kinds = {"v": values, "s": splits}
    inputs = {f"{k}{i}": tf.TensorSpec([None], t) for k, t in kinds.items() for i in range(3)}
    return Case(trim, {"budget": tf.TensorSpec([], tf.int32), **inputs}, draw)


def _whole_characters(rng: random.Random) -> np.ndarray:
    """tensorflow-text reads past the end of a string that ends inside a character."""
    strings = _strings(rng)["x"]
    return np.array(
        [x if x.decode(errors="ignore").encode() == x else x + b"aaa" for x in strings], object
    )


def _from_logits() -> Case:
    def draw(rng: random.Random) -> Feeds:
        x = _whole_characters(rng)
        shape = len(x), rng.choice([4, 48, 48, 48]), rng.choice([2] * 11 + [3])
        logits = rng.choices([0, 1, 1, -2, np.nan], k=int(np.prod(shape)))
        force = np.array(rng.random() < 0.5)
        return {"x": x, "logits": np.array(logits, np.float32).reshape(shape), "force": force}

    def split(x: tf.Tensor, logits: tf.Tensor, force: tf.Tensor) -> Any:
        return text.SplitMergeFromLogitsTokenizer(force).tokenize_with_offsets(x, logits)

    inputs = {"logits": tf.TensorSpec([None] * 3), "force": tf.TensorSpec([], tf.bool)}
    return Case(split, {"x": _STRINGS, **inputs}, draw)


def _split_merge() -> Case:
    def draw(rng: random.Random) -> Feeds:
        x = _whole_characters(rng)
        lengths = [len(each) // (1 + (rng.random() < 0.04)) for each in x]
        labels = np.array(rng.choices([0, 1, 1, 2], k=sum(lengths)), np.int32)
        return {"x": x, "labels": labels, "splits": _splits(lengths, np.int32)}

    op = split_merge_tokenizer.gen_split_merge_tokenizer.split_merge_tokenize_with_offsets
    integers = tf.TensorSpec([None], tf.int32)
    return Case(
        lambda x, labels, splits: [op(x, labels, splits, force) for force in (True, False)],
        {"x": _STRINGS, "labels": integers, "splits": integers},
        draw,
    )


def _on_code_points(op: Callable[..., Any], **options: Any) -> Case:
    def draw(rng: random.Random) -> Feeds:
        rows = [[*map(ord, x.decode())] for x in _strings(rng, broken=False)["x"]]
        points = [rng.choice([x] * 30 + [-1, 2**31 - 1]) for row in rows for x in row]
        rows, points = [*rows, [97]], [*points, 97]  # With no token at all, the op crashes.
        return {"points": np.array(points, np.int32), "splits": _splits([*map(len, rows)])}

    return Case(
        lambda points, splits: [
            op(points, splits),
            op(points, tf.cast(splits, tf.int32), **options),
        ],
        {"points": tf.TensorSpec([None], tf.int32), "splits": tf.TensorSpec([None], tf.int64)},
        draw,
    )


def _normalize(x: tf.Tensor) -> Any:
    return [text.normalize_utf8(x, form) for form in ("NFC", "nfd", "NFKC", "NFKD")]


def _any_characters(rng: random.Random) -> Feeds:
    """Characters that some form changes or moves, among those that every version here knows."""
    strings = ["".join(rng.choices(_CHANGING, k=rng.randint(1, 5))) for _ in range(12)]
    decomposed = [unicodedata.normalize("NFD", x) for x in strings[:4]]
    return {"x": np.array([x.encode() for x in strings + decomposed], object)}


_CHANGING = [
    x
    for x in map(chr, range(0xA0, 0x10000))
    if unicodedata.ucd_3_2_0.category(x) not in ("Cn", "Cs") and not "\uad00" < x < "\ud7a4"
    if unicodedata.combining(x) or unicodedata.normalize("NFKD", x.casefold()) != x
]


def cases() -> dict[str, Case]:
    """Each is named for the op that it is about, or else for a tokenizer."""
    trimmer = trimmer_ops.gen_trimmer_ops
    scripts = unicode_script_tokenizer.gen_unicode_script_tokenizer
    return {
        "CaseFoldUTF8": _on_strings(text.case_fold_utf8),
        "CaseFoldUTF8#wide": Case(text.case_fold_utf8, {"x": _STRINGS}, _any_characters),
        "NormalizeUTF8": _on_strings(_normalize),
        "NormalizeUTF8#wide": Case(_normalize, {"x": _STRINGS}, _any_characters),
        "RegexSplitWithOffsets": _on_strings(_regex_split),
        "WordpieceTokenizeWithOffsets": _wordpiece(),
        "WhitespaceTokenizeWithOffsets": _on_code_points(
            whitespace_tokenizer.gen_whitespace_tokenizer.whitespace_tokenize_with_offsets
        ),
        "WhitespaceTokenizeWithOffsetsV2": _on_strings(
            text.WhitespaceTokenizer().tokenize_with_offsets
        ),
        "UnicodeScriptTokenizeWithOffsets": _on_code_points(
            scripts.unicode_script_tokenize_with_offsets, keep_whitespace=True
        ),
        "UnicodeScriptTokenizer": _on_strings(text.UnicodeScriptTokenizer().tokenize),
        "FastWordpieceTokenizeWithOffsets": _fast_wordpiece(splits_words=True),
        "FastWordpieceTokenizeWithOffsets#words": _fast_wordpiece(splits_words=False),
        "FastBertNormalize": _fast_normalize(),
        # It crashes on a dense tensor with no columns.
        "NgramsStringJoin": Case(
            _ngrams, {"x": _STRINGS}, lambda rng: {"x": np.append(_strings(rng)["x"], b"ab")}
        ),
        "RoundRobinTrim": _trimming(trimmer.tf_text_round_robin_trim, tf.int64, tf.int64),
        "RoundRobinTrim#strings": _trimming(trimmer.tf_text_round_robin_trim, tf.string, tf.int32),
        "RoundRobinGenerateMasks": _trimming(
            trimmer.tf_text_round_robin_generate_masks, tf.int64, tf.int32
        ),
        "TokenizerFromLogits": _from_logits(),
        "SplitMergeTokenizeWithOffsets": _split_merge(),
        "BertTokenizer#cased": _bert(
            "tokenize",
            token_out_type=tf.string,
            normalization_form="NFKC",
            preserve_unused_token=True,
        ),
        "BertTokenizer#uncased": _bert(
            "tokenize_with_offsets", lower_case=True, keep_whitespace=True
        ),
        "BertTokenizer#pairs": _bert_pairs(),
    }


def _listed(array: Any) -> dict[str, Any]:
    """Strings are written in Latin-1, which has a character for each byte."""
    array = np.asarray(array, object if isinstance(array, bytes) else None)
    is_text = array.dtype == object
    values = [x.decode("latin-1") if is_text else x for x in array.ravel().tolist()]
    return {"dtype": array.dtype.name, "shape": array.shape, "values": values}


def _record(case: Case, folder: Path, rng: random.Random, count: int) -> None:
    def flat(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        results = case.function(*(inputs[name] for name in case.inputs))
        parts = tf.nest.flatten(results, expand_composites=True)
        return {f"y{number}": part for number, part in enumerate(parts)}

    module = tf.Module()
    module.tracked = case.tracked
    specs = {name: tf.TensorSpec.from_spec(spec, name) for name, spec in case.inputs.items()}
    signature = tf.function(flat, autograph=False).get_concrete_function(**specs)
    tf.saved_model.save(module, str(folder / "model"), signature)
    requests = []
    for feeds in (case.draw(rng) for _ in range(count)):
        request: dict[str, Any] = {"inputs": {name: _listed(x) for name, x in feeds.items()}}
        try:
            outputs = signature(**{k: tf.constant(x, specs[k].dtype) for k, x in feeds.items()})
            request["outputs"] = {name: _listed(x.numpy()) for name, x in outputs.items()}
        except (tf.errors.OpError, UnicodeDecodeError) as error:
            request["error"] = type(error).__name__
        requests.append(request)
    (folder / "requests.json").write_text(json.dumps(requests, separators=(",", ":")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent)
    parser.add_argument("--requests", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--match", default="", help="a pattern for the names of the cases")
    options = parser.parse_args()
    target = options.folder / f"tensorflow-text-{text.__version__}.zip"
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in cases().items():
            if re.search(options.match, name):
                rng = random.Random(f"{name} {options.seed}")
                _record(case, Path(scratch, name), rng, options.requests)
        with zipfile.ZipFile(target, "w") as archive:
            for path in sorted(filter(Path.is_file, Path(scratch).rglob("*"))):
                member = zipfile.ZipInfo(path.relative_to(scratch).as_posix())
                archive.writestr(member, path.read_bytes(), zipfile.ZIP_DEFLATED, 9)


if __name__ == "__main__":
    main()
