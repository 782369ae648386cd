"""In TensorFlow's worker: running a generator, and writing its graph."""

import functools
import tempfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import kernels

from sparsejit.conformance.compare.answers import Answer
from sparsejit.conformance.compare.comparison import Rules
from sparsejit.conformance.oracles import Subject, TfGraph, TfSavedModel, tf_runner
from sparsejit.conformance.oracles.subjects import Loaded, Rejected, Unavailable
from sparsejit.conformance.suites.generated import ops, programs
from sparsejit.conformance.suites.generated.draws import Call, Draw, Fed, Generator
from sparsejit.conformance.suites.generated.graphs import (
    FOLDER,
    definition,
    raw_op,
    with_stand_ins_replaced,
)
from sparsejit.conformance.suites.generated.large import LargeDraw, PlainDraw, size_for
from sparsejit.conformance.suites.generated.recipes import (
    SIGNATURE,
    USUAL_SIZE,
    Batch,
    Recipe,
    Request,
)
from sparsejit.converter import ir

v1 = tf.compat.v1
_LARGE_ATTEMPTS = 4
_GENERATORS = {
    suite: {name: entry for table in tables for key, entry in table.items() for name in key.split()}
    for suite, tables in {"ops": ops.TABLES, "programs": programs.TABLES}.items()
}

# A graph with any of these needs a SavedModel.
_SAVED_COLLECTIONS = (
    v1.GraphKeys.GLOBAL_VARIABLES,
    v1.GraphKeys.TABLE_INITIALIZERS,
    v1.GraphKeys.ASSET_FILEPATHS,
)


def build(recipe: Recipe, parent: Path) -> Batch:
    generator = _GENERATORS[recipe.suite].get(recipe.name)
    if generator is None:
        raise LookupError(f"{recipe.name} has no conformance case")
    seed = [recipe.seed % (1 << 64), zlib.crc32(recipe.name.encode()), recipe.number]
    if recipe.elements:
        return _large(recipe, generator, seed, parent)
    draws = [
        Draw(recipe.name, seed, number, recipe.largest, edge, recipe.omitted, _kernel_dtypes)
        for number, edge in enumerate(_edges(recipe, seed))
    ]
    return _graph_for(draws[0], [generator(draw) for draw in draws], parent)[0]


def _large(recipe: Recipe, generator: Generator, seed: Sequence[int], parent: Path) -> Batch:
    """The first of a few graphs that can be large, with a plain request and a rough one.

    An op that only ever has small tensors gets no request.
    """
    for attempt in range(1, _LARGE_ATTEMPTS + 1):

        def draw(largest: int, rough: bool = False, attempt: int = attempt) -> Draw:
            own = [*seed, attempt]
            kind = PlainDraw if recipe.plain_types else LargeDraw
            return kind(recipe.name, own, largest, rough, recipe.omitted, _kernel_dtypes)

        first = draw(USUAL_SIZE)
        batch, request_of = _graph_for(first, [generator(first)], parent)
        assert isinstance(batch.subject, TfGraph | TfSavedModel)
        measure = functools.partial(_elements, batch, tf_runner.load(batch.subject))
        largest = size_for(recipe, lambda n: measure(request_of(generator(draw(n)))))  # noqa: B023
        if largest:
            calls = (generator(draw(largest, rough)) for rough in (False, True)[: recipe.requests])
            return replace(batch, requests=list(map(request_of, calls)))
    return replace(batch, requests=[])


def _elements(batch: Batch, model: Loaded, request: Request) -> int:
    """In the request and in its answer, or 0 if it has no answer."""
    try:
        outputs: Mapping[str, Any] = (
            request.expected.outputs
            if request.expected
            else model.run(request.feeds, batch.outputs)
        )
    except (Rejected, Unavailable):
        return 0
    return sum(np.size(x) for x in (*request.feeds.values(), *outputs.values()))


def _graph_for(
    first: Draw, calls: Sequence[Call], parent: Path
) -> tuple[Batch, Callable[[Call], Request]]:
    """The graph of these calls, and how to make a request of another."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    with tf.Graph().as_default() as graph:
        graph.add_to_collection(FOLDER, str(folder))
        inputs, outputs = _apply(first.op, calls[0])
        graph.clear_collection(FOLDER)
        stateful = any(map(graph.get_collection, _SAVED_COLLECTIONS))
        names = [[x.op.name if stateful else x.name for x in each] for each in (inputs, outputs)]
        model = folder / ("model" if stateful else "model.pb")
        if stateful:
            _save(model, inputs, outputs)
    theirs = graph.as_graph_def()
    ours = with_stand_ins_replaced(graph)
    subject: Subject = TfSavedModel(model, SIGNATURE)
    if not stateful:
        fills = tuple(node.name for node in ours.node if node.op == "InitializeTableV2")
        model.write_bytes(ours.SerializeToString())
        subject = TfGraph(theirs.SerializeToString(), fills)
    nodes = [*ours.node, *(node for f in ours.library.function for node in f.node_def)]

    def request_of(call: Call) -> Request:
        return _request(call, inputs, *names)

    batch = Batch(
        model,
        names[1],
        subject,
        "scipy" if calls[0].reference else "tensorflow" if ours == theirs else "stand-in",
        frozenset(node.op for node in nodes),
        first.taken,
        Rules(),
        list(map(request_of, calls)),
    )
    return batch, request_of


def _edges(recipe: Recipe, seed: Sequence[int]) -> list[int | None]:
    """The leading size of each request, where it is not left to chance.

    Every graph fills its first bucket. Few go past one, since that costs another compilation.
    """
    edge = int(np.random.default_rng(seed).choice([0, 8, 16, 32], p=[0.7, 0.2, 0.05, 0.05]))
    edges = [None, 8, 7, *([edge + 1, edge] if edge else [])] * (recipe.largest == USUAL_SIZE)
    return [*edges, *[None] * recipe.requests][: recipe.requests]


@functools.cache
def _kernel_dtypes(op: str, attr: str) -> set[str]:
    def names(lists: Iterable[Any]) -> set[str]:
        return {tf.as_dtype(number).name for each in lists for number in each.list.type}

    declared = definition(op)
    if declared is None:
        return set(ir.DTYPES)
    allowed = names(a.allowed_values for a in declared.attr if a.name == attr) or set(ir.DTYPES)
    registered = kernels.get_registered_kernels_for_op(op).kernel
    on_cpu = [kernel for kernel in registered if kernel.device_type == "CPU" and not kernel.label]
    found = names(c.allowed_values for k in on_cpu for c in k.constraint if c.name == attr)
    return allowed & found if found else allowed


def _apply(op: str, call: Call) -> tuple[list[Any], list[Any]]:
    inputs: list[Any] = []

    def operand(x: Any) -> Any:
        if isinstance(x, Fed):
            inputs.append(v1.placeholder(tf.as_dtype(x.array.dtype), x.shape, f"x{len(inputs)}"))
            return inputs[-1]
        return list(map(operand, x)) if isinstance(x, list | tuple) else x

    function = call.function or functools.partial(raw_op, op)
    results = tf.nest.flatten(function(*operand(call.operands), **call.attrs), True)
    return inputs, [tf.identity(y, f"y{i}") for i, y in enumerate(results)]


def _fed(x: Any) -> list[Fed]:
    if isinstance(x, list | tuple):
        return [leaf for part in x for leaf in _fed(part)]
    return [x] if isinstance(x, Fed) else []


def _request(call: Call, inputs: Sequence[Any], names: list[str], outputs: list[str]) -> Request:
    operands = dict(zip(names, _fed(call.operands), strict=True))
    for x, placeholder in zip(operands.values(), inputs, strict=True):
        same = (x.shape, tf.as_dtype(x.array.dtype)) == (
            tuple(placeholder.shape),
            placeholder.dtype,
        )
        assert same, f"the type of {placeholder.name} depends on the request"
    feeds, expected = {name: x.array for name, x in operands.items()}, None
    if call.reference:
        results = map(np.asarray, call.reference(*feeds.values()))
        expected = Answer("answered", dict(zip(outputs, results, strict=True)))
    tidied = {name: x.tidied for name, x in operands.items() if x.tidied is not None}
    return Request(feeds, expected, tidied)


def _save(folder: Path, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    named = ({x.op.name: x for x in tensors} for tensors in (inputs, outputs))
    builder = v1.saved_model.Builder(str(folder))
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {SIGNATURE: v1.saved_model.predict_signature_def(*named)},
            v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=v1.tables_initializer(),
        )
    builder.save()
