"""Which oracles apply to a model's file, and how each is asked."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from sparsejit.conformance.compare.answers import Answer
from sparsejit.conformance.compare.results import Divergence
from sparsejit.conformance.diagnose.locating import Locator
from sparsejit.conformance.oracles import OnnxModel, Oracles, Subject, TfGraph, TfSavedModel
from sparsejit.converter import ir, passes
from sparsejit.converter.errors import ModelError, UnsupportedOpError
from sparsejit.converter.ir import Array, Module
from sparsejit.converter.ir.graph import SPARSE_PARTS, part_names_in_file
from sparsejit.converter.lowering import FrontEnd, lower_for
from sparsejit.converter.tf.files.folder import SAVED_MODEL_FILES, find_model
from sparsejit.converter.tf.importer import TfFrontEnd

Arrays = Mapping[str, Array]  # a request, by part name
_OUTPUT = "output:"  # an input and an output may share a name, but not in ONNX


@dataclass(frozen=True)
class Original:
    """The model's own file, run by the framework that it is written for."""

    oracles: Oracles
    front_end: FrontEnd
    subject: Subject
    path: Path  # the SavedModel's folder, or the file

    @property
    def oracle(self) -> str:
        return self.subject.oracle

    def feeds(self, arrays: Arrays) -> dict[str, Array]:
        """Under the file's names: TensorFlow 2 has a sparse `x` as `x`, `x_1` and `x_2`."""
        renamed = part_names_in_file(self.front_end.inputs)
        if isinstance(self.front_end, TfFrontEnd):
            renamed |= {
                f"{name}/{part}": alias
                for name, spec in self.front_end.inputs.items()
                if spec.sparse
                for part, alias in zip(SPARSE_PARTS, spec.aliases, strict=False)
            }
        # A GraphDef has its own defaults, and our reading of them is under test too.
        specs = self.front_end.inputs if isinstance(self.subject, TfGraph) else {}
        return {
            renamed.get(name, name): array
            for name, array in arrays.items()
            if name not in specs or array is not specs[name].default
        }

    def ask(self, arrays: Arrays) -> Answer:
        if reason := _refused_vocabulary(self.front_end):
            return Answer("unavailable", message=f"TensorFlow is not given this model: {reason}")
        fetches = ir.part_names(self.front_end.outputs)
        return self.oracles.run(self.subject, self.feeds(arrays), fetches)

    def blame(self, arrays: Arrays, locator: Locator) -> Divergence | None:
        trace = functools.partial(self.oracles.trace, self.subject, self.feeds(arrays))
        return locator.in_lowerings(trace)


class Exported:
    """sparsejit's own ONNX export, run by onnxruntime. It shares the lowerings under test."""

    oracle = OnnxModel.oracle

    def __init__(self, oracles: Oracles, front_end: FrontEnd, single: Callable[[], Module]) -> None:
        self._oracles, self._front_end, self._single = oracles, front_end, single

    @functools.cached_property
    def _whole(self) -> OnnxModel | str | None:
        """The export for every request, or None if each request has a graph of its own."""
        try:
            module = self._single()
        except ModelError:
            return None
        return _export(module)

    def ask(self, arrays: Arrays) -> Answer:
        if reason := self._oracles.why_unavailable(self.oracle):
            return Answer("unavailable", message=reason)
        if self._whole is None:
            try:
                return self._run_module(lower_for(self._front_end, arrays), arrays)
            except ModelError as error:
                return Answer("unavailable", message=str(error))
        return self._run(self._whole, arrays, ir.part_names(self._front_end.outputs))

    def blame(self, arrays: Arrays, locator: Locator) -> Divergence | None:
        run = functools.partial(self._run_module, arrays=arrays)
        return locator.in_beginnings(run, lambda _: "the ONNX export, or onnxruntime")

    def _run_module(self, module: Module, arrays: Arrays) -> Answer:
        optimised = Module(passes.optimize(module.graph), module.inputs, module.outputs)
        return self._run(_export(optimised), arrays, ir.part_names(module.outputs))

    def _run(self, export: OnnxModel | str, arrays: Arrays, names: list[str]) -> Answer:
        if isinstance(export, str):
            return Answer("unavailable", message=export)
        in_file = part_names_in_file(self._front_end.inputs)
        feeds = {in_file[name]: array for name, array in arrays.items()}
        answer = self._oracles.run(export, feeds, [_OUTPUT + name for name in names])
        outputs = {name.removeprefix(_OUTPUT): x for name, x in answer.outputs.items()}
        keys = {name.removeprefix(_OUTPUT): x for name, x in answer.keys.items()}
        return replace(answer, outputs=outputs, keys=keys)


def _export(module: Module) -> OnnxModel | str:
    """The export, or why there is none."""
    from sparsejit.converter.onnx.export import to_onnx

    outputs = {_OUTPUT + name: spec for name, spec in module.outputs.items()}
    try:
        return OnnxModel(to_onnx(replace(module, outputs=outputs)).SerializeToString())
    except UnsupportedOpError as error:
        return f"the model has no ONNX export, because of its {', '.join(sorted(error.ops))}"
    except ModelError as error:
        return f"the model has no ONNX export: {' '.join(str(error).split())}"


def _refused_vocabulary(front_end: FrontEnd) -> str:
    """An unused table may name a file elsewhere, or a URL. TensorFlow would go and read it."""
    refused = front_end.refused_at_load if isinstance(front_end, TfFrontEnd) else None
    error = refused and refused.error({})
    reasons = error.reasons if isinstance(error, UnsupportedOpError) else {}
    return "; ".join(reason for op, reason in reasons.items() if "FromTextFile" in op)


def original_of(path: Path, front_end: FrontEnd, oracles: Oracles) -> Original | None:
    """None for a `.sjit` file, which no other program reads."""
    if not isinstance(front_end, TfFrontEnd):
        is_onnx = path.suffix.lower() == ".onnx"
        return Original(oracles, front_end, OnnxModel(path.absolute()), path) if is_onnx else None
    folder, name = find_model(path)
    if name in SAVED_MODEL_FILES:
        subject = TfSavedModel(folder.path, front_end.signature_name)
        return Original(oracles, front_end, subject, folder.path)
    graph = TfGraph(folder.path / name, tuple(front_end.model.initializers))
    return Original(oracles, front_end, graph, folder.path / name)
