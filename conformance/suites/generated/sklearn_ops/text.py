"""Text: normalising, tokenizing, hashing and counting it, alone and before an estimator."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsejit.conformance.suites.generated.sklearn_ops.samples import (
    Recipe,
    Rng,
    Sample,
    floats,
    model_of,
    node,
    pick,
)
from sparsejit.converter.ir import Array

_CHARACTERS = [*"aaabbB1_   ,.#\n\t", *"éÉßİΣς東😀\u00a0\u0301"]
_PATTERNS = [
    "[a-zA-Z0-9_]+",
    ".",
    r"\b\w\w+\b",
    r"\pL+",
    "a|ab|abb",
    "[^ ]+",
    "a*",
    "^.|b$",
    "é|東.",
]
_SEPARATORS = [[""], [" "], [" ", ",", r"\."], [r"\s+"], ["a|ab", "é"], ["[^a-z]"], ["b*"], [r"\b"]]


def _texts(rng: Rng, shape: Sequence[int], pieces: Sequence[str], glue: str = "") -> Array:
    longest = pick(rng, [0, 2, 9, 9, 30, 30])
    lengths = rng.integers(longest + 1, size=int(np.prod(shape)))
    texts = [glue.join(pick(rng, pieces) for _ in range(n)).encode() for n in lengths]
    return np.array(texts, object).reshape(shape)


def _tokenizer(rng: Rng) -> Sample:
    rules: list[dict[str, Any]] = [
        {"tokenexp": pick(rng, _PATTERNS)},
        {"separators": pick(rng, _SEPARATORS)},
    ]
    rule = pick(rng, rules)
    by_character = rule in ({"tokenexp": "."}, {"separators": [""]})
    step = node(
        "com.microsoft::Tokenizer",
        "x",
        "y",
        mark=pick(rng, [0, 1]),
        mincharnum=1 if by_character else pick(rng, [1, 1, 2, 3]),
        pad_value=pick(rng, ["#", "", "é"]),
        **rule,
    )
    declared, inner = pick(rng, [("n", ()), ("n,2", (2,))])
    model = model_of(f"string[{declared}] x", [step])
    return Sample(model, lambda rows: {"x": _texts(rng, (max(rows, 1), *inner), _CHARACTERS)})


def _normalizer(rng: Rng) -> Sample:
    step = node(
        "StringNormalizer",
        "x",
        "y",
        case_change_action=pick(rng, ["LOWER", "UPPER", "NONE"]),
        is_case_sensitive=pick(rng, [0, 1]),
        stopwords=pick(rng, [None, ["a", "É", "ab"]]),
        locale=pick(rng, [None, None, "C", "POSIX"]),
    )
    model = model_of("string[n] x", [step])
    return Sample(model, lambda rows: {"x": _texts(rng, [rows], _CHARACTERS)})


def _murmur(rng: Rng) -> Sample:
    attrs = {"seed": pick(rng, [0, 42, -7, 2**32 - 1]), "positive": pick(rng, [0, 1])}
    model = model_of("string[n,2] x", [node("com.microsoft::MurmurHash3", "x", "y", **attrs)])
    return Sample(model, lambda rows: {"x": _texts(rng, (rows, 2), _CHARACTERS)})


def _pool(rng: Rng, words: Sequence[Any], most: int) -> dict[str, Any]:
    """The attributes of a TfIdfVectorizer, with up to `most` n-grams of each length."""
    longest = pick(rng, [1, 2, 3, 4])
    grams = [
        np.unique(rng.integers(len(words), size=(pick(rng, [0, most, most, most]), length)), axis=0)
        for length in range(1, longest + 1)
    ]
    grams[-1] = np.unique(rng.integers(len(words), size=(most, longest)), axis=0)
    pool = [words[i] for each in grams for i in rng.permutation(each).flat]
    count, shortest = sum(map(len, grams)), int(rng.integers(1, longest + 1))
    return {
        "pool_strings" if isinstance(words[0], str) else "pool_int64s": pool,
        "ngram_counts": np.cumsum([0, *(each.size for each in grams[:-1])]),
        "ngram_indexes": rng.permutation(count),
        "min_gram_length": pick(rng, [1, shortest]),
        "max_gram_length": pick(rng, [longest, longest, shortest]),
        "max_skip_count": pick(rng, [0, 0, 1, 3, 50]),
        "mode": pick(rng, ["TF", "IDF", "TFIDF"]),
        "weights": pick(rng, [None, floats(rng, count)]),
    }


def _vectorizer(rng: Rng) -> Sample:
    kind = pick(rng, ["string", "int32", "int64"])
    words: list[Any] = (
        ["a", "", "é", "#", "bb", "c"] if kind == "string" else [3, 0, -1, 7, 9000, 4]
    )
    attrs = _pool(rng, words[:-1], 12)
    if rng.random() < 0.2:  # several n-grams share a column
        attrs["ngram_indexes"] //= 2
        attrs["weights"] = np.cos(attrs["ngram_indexes"], dtype=np.float32)
    tokens = (
        np.array([x.encode() for x in words], object) if kind == "string" else np.array(words, kind)
    )
    is_batch = rng.random() < 0.8
    declared = f"{kind}[{'n,m' if is_batch else 'm'}] x"

    def request(rows: int) -> dict[str, Array]:
        shape = (max(rows, 1), pick(rng, [0, 1, 7, 7, 20])) if is_batch else (rows,)
        return {"x": tokens[rng.integers(len(tokens), size=shape)]}

    return Sample(model_of(declared, [node("TfIdfVectorizer", "x", "y", **attrs)]), request)


def _pipeline(rng: Rng) -> Sample:
    """Wide enough for the matrix to stay a list of entries."""
    words = [f"w{i}" for i in range(3000)]
    attrs = _pool(rng, words, 1500)
    used = [word.upper() for word in attrs["pool_strings"][:20] + attrs["pool_strings"][-12:]]
    used += [" ".join(attrs["pool_strings"][-len(attrs["ngram_counts"]) :]), "unknown"]
    width = len(attrs["ngram_indexes"])
    weighting = [
        [node("Mul", "counts idf", "weighted")],
        [node("Add", "counts one", "more"), node("Log", "more", "weighted")],
        [node("ai.onnx.ml::Binarizer", "counts", "weighted", threshold=0.5)],
        [node("Add", "counts idf", "weighted")],
    ]
    scaling = [
        *([node("ai.onnx.ml::Normalizer", "weighted", "scaled", norm=n)] for n in ("L1", "L2")),
        # A row with no known word is all NaN.
        [node("ReduceL1", "weighted last", "size"), node("Div", "weighted size", "scaled")],
        [node("Identity", "weighted", "scaled")],
    ]
    others = pick(rng, [0, 2])
    estimators = [
        node("MatMul", "joined matrix", "y"),
        node(
            "ai.onnx.ml::LinearRegressor",
            "joined",
            "y",
            coefficients=floats(rng, width + others) / 30,
            intercepts=[0.5],
        ),
        node(
            "ai.onnx.ml::SVMRegressor",
            "joined",
            "y",
            coefficients=[1.0, -2.0],
            kernel_type="RBF",
            kernel_params=[0.1, 0.0, 0.0],
            n_supports=2,
            rho=[0.5],
            support_vectors=floats(rng, 2, width + others) / 30,
        ),
    ]
    tokenizing = {"mark": 0, "mincharnum": 1, "pad_value": "#", "tokenexp": "[a-z0-9]+"}
    steps = [
        node("StringNormalizer", "text", "lower", case_change_action="LOWER"),
        node("com.microsoft::Tokenizer", "lower", "tokens", **tokenizing),
        node("TfIdfVectorizer", "tokens", "counts", **attrs),
        *pick(rng, weighting),
        *pick(rng, scaling),
        node("Concat", "numbers scaled" if others else "scaled", "joined", axis=1),
        pick(rng, estimators),
    ]
    model = model_of(
        "string[n] text, float[m,2] numbers",
        steps,
        idf=np.abs(floats(rng, width)),
        one=np.ones(1, np.float32),
        last=np.array([1]),
        matrix=floats(rng, width + others, 3) / 30,
    )

    def request(rows: int) -> dict[str, Array]:
        texts = _texts(rng, [max(rows, 1)], used, " ")
        return {"text": texts, "numbers": floats(rng, len(texts) + (rows == 3), 2)}

    return Sample(model, request)


RECIPES: dict[str, Recipe] = {
    "MurmurHash3": _murmur,
    "StringNormalizer": _normalizer,
    "TfIdfVectorizer": _vectorizer,
    "Tokenizer": _tokenizer,
    "text_pipeline": _pipeline,
}
