"""`sparsejit.check`."""

from collections.abc import Sequence
from typing import Any

from sparsejit.conformance.checking import Requests, check_model
from sparsejit.conformance.compare.comparison import Bound, Rules, tolerances
from sparsejit.conformance.reports.model_report import Report
from sparsejit.converter.loading import PathLike


def check(
    path: PathLike,
    inputs: Requests | None = None,
    *,
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
    device: Any = None,
    rtol: Bound = None,
    atol: Bound = None,
    seed: int = 0,
    record: PathLike | None = None,
) -> Report:
    """Compare a model's answers with TensorFlow's and onnxruntime's, whichever apply.

    `inputs` is a request, a list of them, or the path of a TensorFlow Serving predict request. With
    none, some are made up from the graph and `seed`. `rtol` and `atol` are one number for all
    floats, or a mapping such as `{"float16": 1e-2}`. `record` is a folder in which to save the
    oracle's answers, for `sparsejit conformance --models`.

    The report's `ok` is true if an oracle ran and none differs. Print it for the evidence.
    """
    return check_model(
        path,
        inputs,
        signature=signature,
        outputs=outputs,
        device=device,
        rules=Rules(tolerances(rtol, atol)),
        seed=seed,
        record=record,
    )
