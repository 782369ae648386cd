"""One function per parser: it damages a sample, and uses the result as a user would."""

import functools
import gzip
import io
import json
import pickle
import shutil
import struct
import zipfile

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
from google.protobuf import descriptor_pb2, text_format

import sparsejit
from sparsejit.cli.running import run
from sparsejit.conformance.compare.recordings import read_recording
from sparsejit.conformance.suites.generated import forests
from sparsejit.conformance.suites.generated.sklearn_ops import RECIPES
from sparsejit.conformance.suites.text.suite import ARCHIVES, case_names, unpack
from sparsejit.converter import protos
from sparsejit.converter.sjit.container import ALIGNMENT, ContainerWriter
from sparsejit.converter.tf.files.checksums import crc32c, masked
from sparsejit.converter.tf.files.folder import Folder
from sparsejit.converter.tf.files.input_names import keras_input_layers
from sparsejit.converter.tf.files.object_graph import ObjectGraph
from sparsejit.converter.tf.files.sorted_table import read_table
from sparsejit.converter.tf.files.tfrecord import write_records
from tests.cli.models import shop_record
from tests.robustness.mutators import mutate_bytes, mutate_json, mutate_message, mutate_nodes
from tests.tf_files.tables import write_table

ROW = {"id": 1, "price": 0.5, "name": "n", "pair": [1.0, 2.0], "clicks": [7]}
SPARSE_ROW = ROW | {"name": {"b64": "/w=="}, "clicks": {"indices": [3], "values": [1]}}
TARGETS = {}


def target(function):
    TARGETS[function.__name__] = function
    return function


class Bench:
    """The samples, and an empty folder for one mutant."""

    def __init__(self, samples, scratch):
        self.samples, self.scratch = samples, scratch
        self.requests = pickle.loads((samples / "requests.pickle").read_bytes())
        self.route = None
        self._load = functools.cache(lambda name, route: sparsejit.load(samples / name))

    def intact(self, name):
        return self._load(name, self.route)

    def clear(self):
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir()

    def copy(self, name):
        source = self.samples / name
        return (shutil.copytree if source.is_dir() else shutil.copy)(source, self.scratch / name)

    def serve(self, name):
        outputs = ["y"] if name == "graph.pb" else None
        return sparsejit.load(self.scratch / name, outputs=outputs)(self.requests[name])

    def serve_changed(self, name, file, change):
        """`file` is a pattern within a SavedModel, or None for a model that is one file."""
        path = self.copy(name)
        path = next(path.glob(file)) if file else path
        path.write_bytes(change(path.read_bytes()))
        return self.serve(name)

    def ask(self, name, **changes):
        """Whatever becomes of a damaged request, the model must answer a good one as before."""
        model, request = self.intact(name), self.requests[name]
        before = model(request)
        try:
            model(request | changes)
        finally:
            np.testing.assert_equal(model(request), before)

    def score(self, model, name, contents):
        (self.scratch / name).write_bytes(contents)
        run(str(self.samples / model), [str(self.scratch / name)], f"{self.scratch}/out.jsonl")


def _mutated(data, rng, parse, node_lists, as_text=False):
    """A model's message, with its bytes, a field or a node damaged."""
    choice = rng.random()
    message = parse(data)
    for _ in range(rng.choice([1, 1, 2]) if choice > 0.2 else 0):
        nodes = [list(nodes) for nodes in node_lists(message) if nodes]
        if choice < 0.45 or not nodes:
            mutate_message(message, rng)
        else:
            mutate_nodes(rng.choices(nodes, map(len, nodes))[0], rng)
    data = (
        text_format.MessageToBytes(message)
        if as_text
        else message.SerializeToString(deterministic=True)
    )
    return data if choice > 0.2 else mutate_bytes(data, rng)


def _tf_nodes(message):
    metas = getattr(message, "meta_graphs", None)
    for graph in [message] if metas is None else [meta.graph_def for meta in metas]:
        yield graph.node
        yield from (function.node_def for function in graph.library.function)


def _tf_change(name, rng, as_text=False):
    parse = protos.message_class(name).FromString
    return lambda data: _mutated(data, rng, parse, _tf_nodes, as_text)


@target
def saved_model_1(bench, rng):
    bench.serve_changed("tf1", "saved_model.pb", _tf_change("SavedModel", rng))


@target
def saved_model_2(bench, rng):
    bench.serve_changed("tf2", "saved_model.pb", _tf_change("SavedModel", rng))


@target
def saved_model_text(bench, rng):
    binary = bench.copy("tf1") / "saved_model.pb"
    change = _tf_change("SavedModel", rng, as_text=True)
    binary.with_suffix(".pbtxt").write_bytes(change(binary.read_bytes()))
    binary.unlink()
    bench.serve("tf1")


@target
def text_model(bench, rng):
    name = rng.choice(case_names(ARCHIVES[0]))
    model, requests = unpack(ARCHIVES[0], name, bench.scratch)
    if rng.random() < 0.5:
        file = model / "saved_model.pb"
        file.write_bytes(_tf_change("SavedModel", rng)(file.read_bytes()))
    else:
        saved, model = model, bench.scratch / "text.sjit"
        sparsejit.load(saved).save(model)
        model.write_bytes(_mutated_sjit(model.read_bytes(), rng, 0.5))
    sparsejit.load(model)(rng.choice(requests)[0])


@target
def tokenizer_config(bench, rng):
    name = rng.choice([x for x in case_names(ARCHIVES[0]) if "Fast" in x or x.endswith("V2")])
    model, requests = unpack(ARCHIVES[0], name, bench.scratch)
    file = model / "saved_model.pb"
    message = protos.message_class("SavedModel").FromString(file.read_bytes())
    nodes = [node for nodes in _tf_nodes(message) for node in nodes if node.op == "Const"]
    configs = [x for node in nodes if (x := node.attr["value"].tensor).ByteSize() > 1000]
    config = rng.choice(configs)
    data = config.tensor_content or config.string_val[0]
    cut = rng.choice([200, len(data)])  # The table of its fields comes first.
    data = mutate_bytes(data[:cut], rng) + data[cut:]
    if config.string_val:
        config.string_val[0] = data
    else:
        config.tensor_content, config.tensor_shape.dim[0].size = data, len(data)
    file.write_bytes(message.SerializeToString())
    sparsejit.load(model)(rng.choice(requests)[0])


@target
def graph_def(bench, rng):
    bench.serve_changed("graph.pb", None, _tf_change("GraphDef", rng, rng.random() < 0.1))


@target
def checkpoint_index(bench, rng):
    def change(data):
        table, choice = read_table(data), rng.random()
        if choice < 0.2:
            return mutate_bytes(data, rng)
        if choice < 0.5:
            return write_table(
                table, choice < 0.35, lambda b: mutate_bytes(b, rng) if rng.random() < 0.2 else b
            )
        key = rng.choice(list(table))
        name = "BundleEntryProto" if key else "BundleHeaderProto"
        entry = protos.message_class(name).FromString(table[key])
        mutate_message(entry, rng)
        return write_table(table | {key: entry.SerializeToString()})

    bench.serve_changed("tf1", "variables/*.index", change)


@target
def checkpoint_data(bench, rng):
    folder = bench.copy("tf1") / "variables"
    shard, index = next(folder.glob("*.data-*")), folder / "variables.index"
    shard.write_bytes(data := mutate_bytes(shard.read_bytes(), rng))
    if rng.random() < 0.5:
        # With its checksums as they were, a checkpoint that loads is unchanged.
        np.testing.assert_equal(bench.serve("tf1"), bench.intact("tf1")(bench.requests["tf1"]))
        return
    table = read_table(index.read_bytes())
    for key in filter(None, table):
        entry = protos.message_class("BundleEntryProto").FromString(table[key])
        entry.crc32c = masked(crc32c(data[entry.offset :][: entry.size]))
        table[key] = entry.SerializeToString() if key != b"label" else table[key]
    index.write_bytes(write_table(table))
    bench.serve("tf1")


@target
def vocabulary(bench, rng):
    bench.serve_changed("tf1", "assets/*", lambda data: mutate_bytes(data, rng))


@target
def saved_model_annexes(bench, rng):
    """Keras's metadata, which never stops a load, and the variables of a model with no saver."""
    _read_keras_metadata(bench, rng)

    def change(data):
        saved = protos.message_class("SavedModel").FromString(data)
        saved.meta_graphs[0].ClearField("saver_def")
        entries = saved.meta_graphs[0].collection_def["variables"].bytes_list.value
        place, parse = rng.randrange(len(entries)), protos.message_class("VariableDef").FromString
        entries[place] = _mutated(entries[place], rng, parse, lambda message: [])
        return saved.SerializeToString()

    bench.serve_changed("tf1", "saved_model.pb", change)


def _read_keras_metadata(bench, rng):
    first = {"class_name": "InputLayer", "config": {"name": "a"}}
    config = rng.choice([{"layers": [first]}, {"input_layers": [["a", 0, 0], ["b", 0, 0]]}])
    root = {"metadata": json.dumps({"config": config})}
    data = protos.message_class("SavedMetadata")(nodes=[root]).SerializeToString()
    (bench.scratch / "keras_metadata.pb").write_bytes(mutate_bytes(data, rng))
    objects = ObjectGraph(protos.message_class("SavedObjectGraph")(nodes=[{}]), {})
    assert all(type(name) is str for name in keras_input_layers(Folder(bench.scratch), objects))


@target
def onnx_model(bench, rng):
    def nodes(model):
        inner = [attr.g.node for node in model.graph.node for attr in node.attribute]
        return [model.graph.node, *inner, *(function.node for function in model.functions)]

    parse = onnx.ModelProto.FromString
    bench.serve_changed("model.onnx", None, lambda data: _mutated(data, rng, parse, nodes))


@target
def sklearn_model(bench, rng):
    sample = rng.choice(list(RECIPES.values()))(np.random.default_rng(rng.getrandbits(32)))
    data, parse = sample.model.SerializeToString(), onnx.ModelProto.FromString
    path = bench.scratch / "model.onnx"
    path.write_bytes(_mutated(data, rng, parse, lambda model: [model.graph.node]))
    sparsejit.load(path)(sample.request(2))


def _mutated_sjit(data, rng, blocks_share=0.15):
    (offset,) = struct.unpack("<Q", data[-16:-8])
    blocks, index, choice = data[ALIGNMENT:offset], data[offset:-16], rng.random()
    if choice < 0.1:
        return mutate_bytes(data, rng)
    writer, in_blocks = ContainerWriter(stream := io.BytesIO()), choice < 0.1 + blocks_share
    writer.add_block(mutate_bytes(blocks, rng) if in_blocks else blocks)
    mutate = mutate_bytes if choice < 0.2 + blocks_share else mutate_json
    writer.finish(index if in_blocks else mutate(index, rng))
    return stream.getvalue()


@target
def sjit(bench, rng):
    bench.serve_changed("model.sjit", None, lambda data: _mutated_sjit(data, rng))


@target
def trees(bench, rng):
    def change(data):
        model = onnx.ModelProto.FromString(data)
        attribute = rng.choice(model.graph.node[0].attribute)
        if attribute.ints and rng.random() < 0.7:  # a cycle, a stray child, a feature out of range
            near, far = rng.choice(attribute.ints), rng.choice([-1, 400, 2**31, 2**32, -(2**63)])
            attribute.ints[rng.randrange(len(attribute.ints))] = rng.choice([near, near, far])
        else:
            mutate_message(attribute, rng)
        return model.SerializeToString()

    op = rng.choice(forests.OPS)
    if rng.random() < 0.6:
        bench.serve_changed(f"{op}.onnx", None, change)
    else:
        bench.serve_changed(f"{op}.sjit", None, lambda data: _mutated_sjit(data, rng, 0.5))


def _one_damaged(strings, rng):
    at = rng.randrange(len(strings))
    return [*strings[:at], mutate_bytes(strings[at], rng), *strings[at + 1 :]]


@target
def example(bench, rng):
    bench.ask("tf1", records=_one_damaged(bench.requests["tf1"]["records"], rng))


@target
def sequence_example(bench, rng):
    bench.ask("tf2", records=_one_damaged(bench.requests["tf2"]["records"], rng))


@target
def serialized_sparse(bench, rng):
    first, parts = bench.requests["tf2"]["sparse"]
    if rng.random() < 0.5:
        bench.ask("tf2", sparse=[first, _one_damaged(parts, rng)])
        return
    at = rng.randrange(len(parts))
    tensor = protos.message_class("TensorProto").FromString(parts[at])
    mutate_message(tensor, rng)
    bench.ask("tf2", sparse=[first, [*parts[:at], tensor.SerializeToString(), *parts[at + 1 :]]])


@target
def proto_message(bench, rng):
    name = rng.choice(["binary", "sanitized", "text"])
    bench.ask("messages", **{name: _one_damaged(bench.requests["messages"][name], rng)})


@target
def proto_descriptors(bench, rng):
    def change(data):
        model = protos.message_class("SavedModel").FromString(data)
        nodes = [x for nodes in _tf_nodes(model) for x in nodes if "descriptor_source" in x.attr]
        inline = nodes[0].attr["descriptor_source"].s.removeprefix(b"bytes://")
        inline = _mutated(inline, rng, descriptor_pb2.FileDescriptorSet.FromString, lambda _: [])
        for node in nodes:
            node.attr["descriptor_source"].s = b"bytes://" + inline
        return model.SerializeToString()

    bench.serve_changed("messages", "saved_model.pb", change)


@target
def serialized_tensor(bench, rng):
    (tensor,) = bench.requests["messages"]["tensor"]
    parse = protos.message_class("TensorProto").FromString
    bench.ask("messages", tensor=[_mutated(tensor, rng, parse, lambda _: [])])


@target
def python_request(bench, rng):
    request = json.loads(mutate_json(json.dumps(bench.requests["model.sjit"]), rng))
    bench.ask("model.sjit", **request)


@target
def tfrecord(bench, rng):
    records, file = [shop_record(number) for number in range(4)], io.BytesIO()
    inside = rng.random() < 0.4
    write_records(file, _one_damaged(records, rng) if inside else records, rng.random() < 0.3)
    data = file.getvalue()
    bench.score("shop.sjit", "a.tfrecord", data if inside else mutate_bytes(data, rng))


def _mutated_json(tree, rng):
    return rng.choice([mutate_bytes, mutate_json, mutate_json])(json.dumps(tree).encode(), rng)


@target
def predict_request(bench, rng):
    clicks = {"indices": [[0, 1]], "values": [4], "dense_shape": [1, 2]}
    columns = {name: [value] for name, value in ROW.items()} | {"clicks": clicks}
    body = rng.choice([{"inputs": columns}, {"instances": [ROW, SPARSE_ROW]}])
    bench.score("echo.sjit", "a.json", _mutated_json(body, rng))


@target
def json_lines(bench, rng):
    shopper = {"item": 3, "age": 2.5, "tags": ["a", "b"]}
    model, row = rng.choice([("echo.sjit", ROW), ("echo.sjit", SPARSE_ROW), ("shop.sjit", shopper)])
    lines = json.dumps(row).encode() + b"\n" + _mutated_json(row, rng)
    if rng.random() < 0.15:
        bench.score(model, "a.jsonl.gz", mutate_bytes(gzip.compress(lines, mtime=0), rng))
    else:
        bench.score(model, "a.jsonl", lines)


@target
def csv(bench, rng):
    model, text = rng.choice(
        [
            ("echo.sjit", 'id,price,name,pair,clicks\n1,0.5,"n","[1, 2]",[7]\n2,1e3,m,"[3, 4]",\n'),
            ("shop.sjit", "\ufeffShoppers\r\n\r\nItem; Age; tags\r\n1; 2,5; a\r\n7; ; b\r\n"),
        ]
    )
    data = text.encode(rng.choice(["utf-8", "utf-8", "utf-16"]))
    bench.score(model, "a.csv", mutate_bytes(data, rng))


@target
def columnar(bench, rng):
    rows = {"item": [3, 1, 7], "age": [2.5, 1.0, None], "tags": [["a", "bc"], [], None]}
    table, file = pa.table(rows), io.BytesIO()
    if is_parquet := rng.random() < 0.5:
        pq.write_table(table, file, compression="none", use_dictionary=rng.random() < 0.5)
    else:
        with rng.choice([pa.ipc.new_file, pa.ipc.new_stream])(file, table.schema) as writer:
            writer.write_table(table)
    name = "a.parquet" if is_parquet else "a.arrow"
    bench.score("shop.sjit", name, mutate_bytes(file.getvalue(), rng))


@target
def npz(bench, rng):
    damaged, file = rng.choice([*ROW, None, None]), io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in ROW.items():
            np.save(member := io.BytesIO(), [value, value])
            data = mutate_bytes(member.getvalue(), rng) if name == damaged else member.getvalue()
            method = rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), data, method)
    data = file.getvalue()
    bench.score("echo.sjit", "a.npz", data if damaged else mutate_bytes(data, rng))


@target
def recording(bench, rng):
    file = bench.copy("recording-1") / rng.choice(["expected.json"] * 3 + ["request.json"])
    file.write_bytes(_mutated_json(json.loads(file.read_bytes()), rng))
    read_recording(file.parent)
