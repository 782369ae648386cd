"""The differences from TensorFlow that docs/differences.md lists, each as a narrow rule.

A rule names its ops and looks at the request and at both answers. Where it can, it still checks
sparsejit's answer against TensorFlow's, put right.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sparsejit.conformance.compare.answers import Answer
from sparsejit.conformance.compare.comparison import Rules, judge
from sparsejit.conformance.suites.generated.recipes import Batch, Request
from sparsejit.converter.ir import Array


@dataclass(frozen=True)
class Mismatch:
    name: str  # of the op under test, or of the kind of program
    batch: Batch
    request: Request
    got: Answer
    want: Answer
    rules: Rules
    ask: Callable[[Request], Answer]  # the oracle

    def operand(self, place: int) -> Array:
        return list(self.request.feeds.values())[place]

    def agrees_with(self, answer: Answer) -> bool:
        return judge(self.got, answer, self.rules).status == "pass"

    def only_tensorflow_says(self, *phrases: str) -> bool:
        return self.want.status == "rejected" and any(p in self.want.message for p in phrases)

    def only_sparsejit_says(self, phrase: str) -> bool:
        return self.got.status == "rejected" and phrase in self.got.message

    def differs_in_empty_shapes_alone(self) -> bool:
        def flat(answer: Answer) -> Answer:
            outputs = {k: x if x.size else x.ravel() for k, x in answer.outputs.items()}
            return replace(answer, outputs=outputs)

        return judge(flat(self.got), flat(self.want), self.rules).status == "pass"


class Known(NamedTuple):
    ops: str  # split on white space
    reason: str
    applies: Callable[[Mismatch], bool | np.bool_]
    in_programs: bool = False  # otherwise it holds for these ops' own cases alone

    def covers(self, mismatch: Mismatch) -> bool:
        present = mismatch.batch.ops if self.in_programs else {mismatch.name}
        return not present.isdisjoint(self.ops.split())


def _agrees_once_sorted(m: Mismatch) -> bool:
    tidied = m.request.tidied
    return bool(tidied) and m.agrees_with(m.ask(Request({**m.request.feeds, **tidied})))


def _agrees_with_row_ids_as_a_vector(m: Mismatch) -> bool:
    row_ids = m.batch.outputs[0]
    if m.want.status != "answered" or m.want.outputs[row_ids].shape != (0, 1):
        return False
    outputs = {**m.want.outputs, row_ids: m.want.outputs[row_ids].ravel()}
    return m.agrees_with(replace(m.want, outputs=outputs))


def _is_an_empty_ragged_lookup(m: Mismatch) -> bool:
    """Its first operand is the row splits. sparsejit must answer, with no rows."""
    return (
        m.name == "lookup"
        and m.operand(0).tolist() == [0]
        and m.only_tensorflow_says("segment_ids should be a vector")
        and m.got.status == "answered"
        and all(x.shape[:1] == (0,) for x in m.got.outputs.values())
    )


def _agrees_image_by_image(m: Mismatch) -> bool:
    [(name, images)], [output] = m.request.feeds.items(), m.batch.outputs
    singles = [m.ask(Request({name: image[None]})).outputs[output] for image in images]
    return m.agrees_with(Answer("answered", {output: np.concatenate(singles)}))


def _agrees_without_infinities(m: Mismatch) -> bool:
    feeds = {name: np.asarray(np.clip(x, -1e9, 1e9)) for name, x in m.request.feeds.items()}
    return m.operand(0).dtype == np.float64 and m.agrees_with(m.ask(Request(feeds)))


KNOWN = [
    Known("Erf Erfc", "in float64, TensorFlow gives NaN at infinity", _agrees_without_infinities),
    Known(
        "SparseSlice",
        "TensorFlow overlooks a negative size where the window starts past the end",
        lambda m: (
            m.only_sparsejit_says("the size on axis")
            and ((m.operand(4) < 0) & (m.operand(3) >= m.operand(2))).any()
        ),
    ),
    Known(
        "FusedPadConv2D",
        "TensorFlow may answer an image of a batch otherwise than it does the image alone",
        _agrees_image_by_image,
    ),
    Known(
        "SparseAdd SparseSparseMaximum SparseSparseMinimum",
        "TensorFlow merges unsorted operands as if they were sorted",
        _agrees_once_sorted,
    ),
    Known(
        "SparseTensorDenseMatMul",
        "TensorFlow does not look at the indices when the dense operand is empty",
        lambda m: m.only_sparsejit_says("is not in [0,") and not np.size(m.operand(-1)),
    ),
    Known(
        "RaggedFillEmptyRows",
        "with no rows, TensorFlow gives row ids of shape (0, 1)",
        _agrees_with_row_ids_as_a_vector,
    ),
    Known(
        "RaggedFillEmptyRows",
        "TensorFlow's ragged lookup rejects a batch of no rows, over its own row ids",
        _is_an_empty_ragged_lookup,
        in_programs=True,
    ),
    Known(
        "RaggedTensorToVariant RaggedTensorFromVariant",
        "with no rows, TensorFlow loses the inner axes of the values",
        lambda m: m.operand(0).size == 1 and m.differs_in_empty_shapes_alone(),
    ),
    Known(
        "Reverse ReverseV2",
        "TensorFlow rejects some empty tensors",
        lambda m: m.only_tensorflow_says("Invalid input first dimension. Found 0"),
    ),
    Known(
        "ScatterNd ScatterNdNonAliasingAdd TensorScatterUpdate TensorScatterAdd TensorScatterSub "
        "TensorScatterMax TensorScatterMin",
        "TensorFlow rejects updates to an empty tensor, even those that it would ignore",
        lambda m: (
            m.only_tensorflow_says("Indices and updates specified for empty")
            and not any(x.size for x in m.got.outputs.values())
        ),
    ),
    Known(
        "SparseBincount",
        "TensorFlow does not check for negative values in a matrix",
        lambda m: m.only_sparsejit_says("is negative") and (m.operand(1) < 0).any(),
    ),
    Known(
        "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin",
        "TensorFlow does not look at the segment ids of empty data",
        lambda m: (
            m.only_sparsejit_says("segment id")
            and not m.operand(0).size
            and m.operand(1).max(initial=-1) >= m.operand(2)
        ),
    ),
    Known(
        "SplitV",
        "TensorFlow does not infer a size of -1 for a lone piece",
        lambda m: m.only_tensorflow_says("only one output") and m.operand(1).tolist() == [-1],
    ),
]


def explain(mismatch: Mismatch) -> str:
    """Why the answers differ, if that is documented."""
    rules = (rule for rule in KNOWN if rule.covers(mismatch))
    return next((rule.reason for rule in rules if rule.applies(mismatch)), "")
