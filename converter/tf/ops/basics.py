"""Constants, identities, assertions, and the ops that are never run."""

from typing import Any

import numpy as np

from sparsejit.converter import ir, remedies
from sparsejit.converter.ir import Array, Value
from sparsejit.converter.lowering import Refused, Unsupported
from sparsejit.converter.tf.files import TfNode
from sparsejit.converter.tf.frames import Frame, Site, Task
from sparsejit.converter.tf.registry import REFUSALS, lowers, refuse, structural

_DETAILS_SHOWN = 3


@lowers("Const", "HostConst", ignore=["dtype"])
def const(*, value: Array) -> Value:
    return ir.constant(value)


@lowers("Identity", "IdentityN", "RefIdentity", "Snapshot", "StopGradient", "DeepCopy")
@lowers("PreventGradient", ignore=["message"])
@lowers("PlaceholderWithDefault", ignore=["dtype", "shape"])
def identity(site: Site, *operands: Any) -> list[Any]:
    return list(operands)


@lowers("NoOp", "ControlTrigger")
def no_op() -> None:
    pass


@lowers("Placeholder", "PlaceholderV2", ignore=["dtype", "shape"])
def placeholder() -> None:
    raise Unsupported(remedies.NOT_AN_INPUT)


@lowers("EnsureShape")
def ensure_shape(x: Value, *, shape: ir.Shape) -> Value:
    return ir.ensure_shape(x, shape=shape)


@lowers("Assert", ignore=["summarize"])
def assert_(condition: Value, *data: Value) -> None:
    words, details = ["assertion failed:"], list[Value]()
    for item in data:
        if item.constant is not None:
            words += map(_text, np.ravel(item.constant)[:_DETAILS_SHOWN].tolist())
        elif item.shape == () and item.dtype != ir.STRING and len(details) < _DETAILS_SHOWN:
            words.append(f"{{{len(details)}}}")
            details.append(item)
    ir.check(condition, *details, message=" ".join(word for word in words if word))


@structural("PrintV2")
def print_(frame: Frame, node: TfNode) -> Task:
    """A `tf.print` left over from debugging prints nothing, and its text is not computed."""
    stream = node.attrs.get("output_stream", b"stderr")
    if not isinstance(stream, bytes) or stream.startswith(b"file:"):
        return Refused(frame.source(node), REFUSALS[node.op])
    return (yield frame.effects(node.controls)) or []


def _text(item: object) -> str:
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


refuse(
    remedies.TOUCHES_FILES,
    """WriteFile MatchingFiles Save SaveV2 SaveSlices Restore RestoreSlice ImmutableConst
    MergeV2Checkpoints LoadAndRemapMatrix GenerateVocabRemapping PrintV2 DebugIdentity
    TFRecordDataset TFRecordDatasetV2 TextLineDataset FixedLengthRecordDatasetV2 WholeFileReaderV2
    TFRecordReaderV2 TextLineReaderV2 ReaderReadV2 CreateSummaryFileWriter WriteSummary
    DebugIdentityV2""",
)
refuse(remedies.RUNS_PYTHON, "PyFunc PyFuncStateless EagerPyFunc")
refuse(remedies.USES_THE_NETWORK, "Rpc TryRpc RpcCall RpcClient RemoteCall Send Recv _Send _Recv")
