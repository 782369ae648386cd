"""RaggedFillEmptyRows is excused for the shape of its row ids, and for nothing else."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import tensorflow as tf

from sparsejit.conformance.compare.answers import Answer
from sparsejit.conformance.compare.comparison import Rules
from sparsejit.conformance.suites.generated.known import Mismatch, explain
from sparsejit.conformance.suites.generated.recipes import Request

OP = "RaggedFillEmptyRows"
NONE = np.zeros(0, np.int64)


def is_excused(name, feeds, got, want):
    batch = SimpleNamespace(ops=frozenset([OP]), outputs=list(want.outputs))
    return bool(explain(Mismatch(name, batch, Request(feeds), got, want, Rules(), None)))


def test_the_op_itself():
    feeds = {"value_rowids": NONE, "values": NONE, "nrows": np.int64(0), "default_value": 7}
    outputs = {k: x.numpy() for k, x in getattr(tf.raw_ops, OP)(**feeds)._asdict().items()}
    want, right = Answer("answered", outputs), {k: x.ravel() for k, x in outputs.items()}
    assert is_excused(OP, feeds, Answer("answered", right), want)
    for name in right:
        wrong = {**right, name: right[name].reshape(0, 2)}
        assert not is_excused(OP, feeds, Answer("answered", wrong), want)


def test_a_lookup():
    want = Answer("rejected", message="segment_ids should be a vector")
    no_rows, empty_rows = ({"splits": np.zeros(n, np.int64), "ids": NONE} for n in (1, 3))
    got = Answer("answered", {"y": np.zeros((0, 4))})
    assert is_excused("lookup", no_rows, got, want)
    assert not is_excused("lookup", empty_rows, got, want)
    assert not is_excused("lookup", no_rows, replace(got, outputs={"y": np.zeros((1, 4))}), want)
    assert not is_excused("lookup", no_rows, Answer("crashed"), want)
