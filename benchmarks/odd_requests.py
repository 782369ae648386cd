"""Requests that are far from a model's ordinary ones."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import sparsejit
from benchmarks.subjects import LONG_ROW, Request, Subject
from sparsejit.converter import ir, protos
from sparsejit.scoring import examples

VAST_ID = 10**7
HUGE_BATCH = 4096


def odd_requests(
    subject: Subject, model: sparsejit.Model, ordinary: Request
) -> Iterator[tuple[str, Request]]:
    """Each kind that the model's inputs allow, with its name. The model may reject them."""
    graph = examples.graph_for_rows(model._session)
    parsed = examples.expected_features(graph, model.inputs)
    strings = [name for name, x in ordinary.items() if x.dtype == ir.STRING and x.size]
    integers = [n for n, x in ordinary.items() if x.dtype in (ir.INT32, ir.INT64) and x.size]

    def with_first(name: str, change: Callable[[Any], Any]) -> Request:
        changed = ordinary[name].copy()
        changed.flat[0] = change(changed.flat[0])
        return ordinary | {name: changed}

    def with_record(name: str, change: Callable[[list[Any], list[Any]], None]) -> Request:
        fixed = {feature.name for feature in parsed[name] if feature.layout == "fixed"}
        return with_first(name, lambda record: _edited(record, fixed, change))

    if subject.lengthen:
        yield "a long row", subject.lengthen(ordinary)
    for name in strings:
        if name in parsed:
            yield f"a long row in {name}", with_record(name, _repeat_lists)
            yield f"a vast id in {name}", with_record(name, _enlarge_ids)
        else:
            yield f"a long row in {name}", with_first(name, _repeat_words)
    for name in integers:
        yield f"a vast id in {name}", with_first(name, lambda _: VAST_ID)
    yield f"a batch of {HUGE_BATCH:,}", subject.requests([HUGE_BATCH])[0]


def _repeat_words(text: bytes) -> bytes:
    return b" ".join(np.resize(np.array(text.split() or [b"word"], object), LONG_ROW))


def _edited(
    serialized: bytes, fixed: set[bytes], change: Callable[[list[Any], list[Any]], None]
) -> bytes:
    """`change` gets the record's lists of several values whose length is free, and its others."""
    record = protos.message_class("SequenceExample").FromString(serialized)
    free, others = [], []
    for entry in record.context.feature:
        if kind := entry.value.WhichOneof("kind"):
            values = getattr(entry.value, kind).value
            (free if len(values) > 1 and entry.key not in fixed else others).append(values)
    change(free, others)
    return record.SerializeToString()


def _repeat_lists(lists: list[Any], others: list[Any]) -> None:
    """A lone integer that divides the length of a list may be its count, and grows with it."""
    lengths = [len(values) for values in lists]
    times = max(LONG_ROW // max(lengths, default=1), 2)
    for values in lists:
        values.extend(list(values) * (times - 1))
    for values in others:
        is_count = len(values) == 1 and isinstance(values[0], int) and values[0] > 1
        if is_count and any(length % values[0] == 0 for length in lengths):
            values[0] *= times


def _enlarge_ids(lists: list[Any], others: list[Any]) -> None:
    for values in lists or others:
        if values and isinstance(values[0], int):
            values[0] = VAST_ID
