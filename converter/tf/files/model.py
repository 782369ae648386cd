"""A SavedModel or a bare GraphDef, read into a TfModel."""

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from sparsejit.converter import protos
from sparsejit.converter.errors import DamagedModelError, ModelError
from sparsejit.converter.protos import Proto
from sparsejit.converter.tf.files import bare_graph
from sparsejit.converter.tf.files.call_signature import add_call
from sparsejit.converter.tf.files.captures import Captures
from sparsejit.converter.tf.files.checkpoint import Checkpoint
from sparsejit.converter.tf.files.flattened import recover_sparse_inputs
from sparsejit.converter.tf.files.folder import (
    SAVED_MODEL_FILES,
    Folder,
    find_model,
    refuse_other_formats,
)
from sparsejit.converter.tf.files.graphs import Functions, ancestors, find_ref, read_main_graph
from sparsejit.converter.tf.files.input_names import keras_input_layers
from sparsejit.converter.tf.files.methods import CALL, find_method, public_methods
from sparsejit.converter.tf.files.object_graph import ObjectGraph
from sparsejit.converter.tf.files.op_defs import OpDefs
from sparsejit.converter.tf.files.signatures import listing, read_signature, select_outputs
from sparsejit.converter.tf.files.types import Signature, TfGraph
from sparsejit.converter.tf.files.variable_defs import collected_variables

_DEFAULT_SIGNATURE = "serving_default"
_HUB_SIGNATURE = "default"
_INIT_SIGNATURE = "__saved_model_init_op"
_INTERNAL_SIGNATURES = (_INIT_SIGNATURE, "__saved_model_train_op")
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer")
_SAVED_MODEL_START = b"\x08\x01\x12"  # schema version 1, then a meta graph
_STATELESS_OPS = ("Const", "Placeholder", "PlaceholderWithDefault", "Identity", "NoOp")


def read_model(path: Path) -> "TfModel":
    """Read a SavedModel or a GraphDef file."""
    folder, name = find_model(Path(path))
    data, file = folder.read(name), folder.path / name
    refuse_other_formats(data, file)
    if name in SAVED_MODEL_FILES or data.startswith(_SAVED_MODEL_START):
        return _SavedModel(protos.parse("SavedModel", data, str(file)), folder, str(file))
    return _BareGraph(protos.parse("GraphDef", data, str(file)), folder, str(file))


def parse_graph_def(data: bytes) -> "TfModel":
    """Read a GraphDef from memory. It has no folder, and so no assets."""
    return _BareGraph(protos.parse("GraphDef", data, "the graph"), None, "the graph")


def likeliest_first(metas: Iterable[Proto]) -> list[Proto]:
    """Plain "serve" before "serve, tpu", then a Hub module's untagged graph, and "train" last."""

    def unlikeliness(meta: Proto) -> tuple[bool, bool, int]:
        tags = meta.meta_info_def.tags
        return "serve" not in tags, "train" in tags, len(tags)

    return sorted(metas, key=unlikeliness)


class TfModel(ABC):
    """A graph, and what it takes to set up its variables and tables.

    Call `signature` before reading the attributes: it picks among a file's meta graphs, and adds
    the nodes of `__call__` or another method.
    """

    graph: TfGraph
    functions: Mapping[str, TfGraph]
    op_defs: OpDefs
    producer: int  # the GraphDef version
    initializers: list[str]  # nodes to run after the restore op, in order
    assets: dict[str, bytes]  # node -> the absolute path that replaces its value
    restore_op: str | None = None  # set together with its filename, and only with a checkpoint
    restore_filename: str | None = None
    checkpoint: Checkpoint | None = None
    _folder: Folder | None

    @abstractmethod
    def signature_names(self) -> list[str]: ...

    def method_names(self) -> list[str]:
        """The functions of the model and of its children that can be named as the signature."""
        return []

    def has_signature(self, name: str) -> bool:
        return name in self.signature_names()

    def signatures_beside(self, name: str) -> list[str]:
        """The others that are declared in its meta graph, and so share its variables."""
        return []

    @abstractmethod
    def _signature(self, name: str, outputs: Sequence[str] | None) -> Signature: ...

    def signature(
        self, name: str | None, outputs: Sequence[str] | None = None
    ) -> tuple[str, Signature]:
        """The named or the default signature, cut down to `outputs`, and its name."""
        name = self.default_signature() if name is None else name
        if name is None or not self.has_signature(name):
            raise ModelError(self._how_to_choose(name))
        if isinstance(outputs, str):
            outputs = [outputs]
        if outputs is not None and not outputs:
            raise ModelError("outputs is empty; name at least one, or leave it out")
        return name, self._signature(name, outputs)

    def keep_meta_graph(self, tags: Collection[str] | None) -> dict[str, Proto]:
        """Keep only the meta graph with these tags, or the likeliest. Gives its SignatureDefs."""
        return {}

    def variable_keys(self) -> dict[str, tuple[str, str]]:
        """The checkpoint key and slice of each variable's node, where a saver need not tell."""
        return {}

    def layer_names(self) -> dict[str, str]:
        """For each checkpoint key, the name that its variable was given, such as dense/kernel."""
        return {}

    def unrestored_table(self) -> str | None:
        """The object graph tells where each variable is, but only a saver fills a table."""
        if self.checkpoint is None or self.restore_op is not None:
            return None
        tables = (key for key in self.checkpoint.keys() if key.endswith("-keys"))  # noqa: SIM118
        return next((key for key in tables if self.checkpoint.read(key).size), None)

    def read_asset(self, path: bytes) -> bytes:
        """The contents of a file inside the model's folder."""
        name = os.fsdecode(path)
        if self._folder is None:
            raise ModelError(f"the graph reads the file {name!r}, but has no folder to hold it")
        return self._folder.read(name)

    def check_assets(self) -> None:
        """Raise if one is missing."""
        for path in self.assets.values() if self._folder else ():
            self._folder.size(os.fsdecode(path))  # type: ignore[union-attr]

    def default_signature(self) -> str | None:
        return _DEFAULT_SIGNATURE

    def _how_to_choose(self, wanted: str | None) -> str:
        signatures, methods = listing(self.signature_names()), listing(self.method_names())
        choices = ", and ".join(filter(None, [signatures, methods and f"the methods {methods}"]))
        if not choices:
            return "the model has no signature and no __call__; save it with signatures="
        if wanted is None:
            return f"name one of the model's signatures: {choices}"
        return f"there is no signature {wanted!r}; the model has {choices}"

    def _read_graph(self, graph_def: Proto, op_defs: Sequence[Proto], source: str) -> None:
        if not graph_def.node:
            raise ModelError(f"{source} holds no TensorFlow graph")
        self.op_defs = OpDefs([*op_defs, *(f.signature for f in graph_def.library.function)])
        self.graph = read_main_graph(graph_def, self.op_defs)
        self.functions = Functions(graph_def.library, self.op_defs)
        self.producer = graph_def.versions.producer


class _BareGraph(TfModel):
    def __init__(self, graph_def: Proto, folder: Folder | None, source: str) -> None:
        self._folder = folder
        self._read_graph(graph_def, [], source)
        self.initializers = bare_graph.table_initializers(self.graph)
        self.assets = {}

    def signature_names(self) -> list[str]:
        return [_DEFAULT_SIGNATURE]

    def _signature(self, name: str, outputs: Sequence[str] | None) -> Signature:
        return bare_graph.infer_signature(self.graph, self.op_defs, self.producer, outputs)


class _SavedModel(TfModel):
    _folder: Folder
    _meta: Proto  # the meta graph that the attributes describe
    _calls: dict[str, Signature]  # the methods that have been added to its graph

    def __init__(self, proto: Proto, folder: Folder, source: str) -> None:
        if not proto.meta_graphs:
            raise DamagedModelError(f"{source} holds no meta graph, so it is not a SavedModel")
        self._folder = folder
        self._source = source
        self._metas = likeliest_first(proto.meta_graphs)
        self._owners: dict[str, Proto] = {}  # signature -> the first meta graph that has it
        for meta in self._metas:
            for name in _signature_names(meta):
                self._owners.setdefault(name, meta)
        self._select(self._metas[0])

    def signature_names(self) -> list[str]:
        return list(self._owners)

    def method_names(self) -> list[str]:
        objects = ObjectGraph(self._metas[0].object_graph_def, {})
        return [name for name in public_methods(objects) if name not in self._owners]

    def has_signature(self, name: str) -> bool:
        objects = ObjectGraph(self._metas[0].object_graph_def, {})
        return name in self._owners or find_method(objects, name) is not None

    def signatures_beside(self, name: str) -> list[str]:
        owned = (other for other, meta in self._owners.items() if meta is self._meta)
        return [other for other in owned if other != name and other in self._meta.signature_def]

    def keep_meta_graph(self, tags: Collection[str] | None) -> dict[str, Proto]:
        held = [sorted(meta.meta_info_def.tags) for meta in self._metas]
        if tags is not None and sorted(tags) not in held:
            raise ModelError(f"{self._source} has no meta graph tagged {sorted(tags)}, only {held}")
        meta = self._metas[0 if tags is None else held.index(sorted(tags))]
        self._metas, self._owners = [meta], dict.fromkeys(_signature_names(meta), meta)
        if meta is not self._meta:
            self._select(meta)
        return dict(meta.signature_def)

    def default_signature(self) -> str | None:
        names: list[str] = next(filter(None, map(_signature_names, self._metas)), [])
        declared = [name for name in names if name != CALL] or names
        for name in _DEFAULT_SIGNATURE, _HUB_SIGNATURE:
            if name in declared:
                return name
        return declared[0] if len(declared) == 1 else None

    def _signature(self, name: str, outputs: Sequence[str] | None) -> Signature:
        if (meta := self._owners.get(name, self._metas[0])) is not self._meta:
            self._select(meta)
        if name in self._meta.signature_def:
            signature = read_signature(self._meta.signature_def[name], self.graph)
            layers = functools.partial(keras_input_layers, self._folder, self._objects)
            signature = recover_sparse_inputs(
                signature, self.graph, self.functions, self._objects, layers
            )
        else:
            signature = self._calls[name] = self._calls.get(name) or self._add_call(name)
        return signature if outputs is None else select_outputs(signature, outputs)

    def _add_call(self, name: str) -> Signature:
        number = find_method(self._objects, name)
        assert number is not None
        return add_call(name, number, self._objects, self._captures(), self.graph)

    def variable_keys(self) -> dict[str, tuple[str, str]]:
        if self.checkpoint is None:
            return {}
        if self._objects:
            keys = self._captures().variable_keys(self.checkpoint.keys())
            return {name: (key, "") for name, key in keys.items()}
        collected = () if self.restore_op else collected_variables(self._meta)
        return {self._node(name, "a variable"): (key, part) for name, key, part in collected}

    def layer_names(self) -> dict[str, str]:
        if not self._objects or self.checkpoint is None:
            return {}
        return self._captures().variable_names(self.checkpoint.keys())

    def _captures(self) -> Captures:
        assets = self._asset_nodes
        return Captures(self._objects, self.graph, self.functions, assets, self.restore_op)

    def _select(self, meta: Proto) -> None:
        self._meta, self._calls = None, {}
        self._read_graph(meta.graph_def, meta.meta_info_def.stripped_op_list.op, self._source)
        self._objects = ObjectGraph(meta.object_graph_def, self.functions)
        self.initializers = [self._node(name, "an initialiser") for name in _initializers(meta)]
        assets = _asset_files(meta)
        self._asset_nodes = [self._node(asset.tensor_info.name, "an asset") for asset in assets]
        self.assets = {
            node: os.fsencode(self._folder.locate(os.path.join("assets", asset.filename)))
            for node, asset in zip(self._asset_nodes, assets, strict=True)
        }
        self._open_checkpoint(meta.saver_def)
        self._meta = meta

    def _node(self, name: str, user: str) -> str:
        return find_ref(self.graph, name, user)[0]

    def _open_checkpoint(self, saver: Proto) -> None:
        self.restore_op = self.restore_filename = self.checkpoint = None
        files = self._folder.names_in("variables")
        if not saver.restore_op_name:
            if "variables.index" in files:
                self.checkpoint = Checkpoint(self._folder, "variables/variables")
            return
        restore_op = self._node(saver.restore_op_name, "the saver")
        if "variables.index" not in files:
            if any(name == "variables" or name.startswith("variables-") for name in files):
                raise ModelError(
                    f"{self._folder.path / 'variables'} holds a checkpoint in the V1 format, which "
                    "is not supported. Load the model with TensorFlow and save it again"
                )
            restored = ancestors(self.graph, [restore_op]) - {restore_op}
            if all(self.graph.nodes[name].op in _STATELESS_OPS for name in restored):
                return  # there is nothing to restore, so no checkpoint is needed
        self.checkpoint = Checkpoint(self._folder, "variables/variables")
        self.restore_filename = self._node(saver.filename_tensor_name, "the saver")
        self.restore_op = restore_op


def _signature_names(meta: Proto) -> list[str]:
    names = sorted(name for name in meta.signature_def if name not in _INTERNAL_SIGNATURES)
    callable_root = find_method(ObjectGraph(meta.object_graph_def, {}), CALL) is not None
    return [*names, CALL] if callable_root and CALL not in names else names


def _initializers(meta: Proto) -> list[str]:
    """Like TensorFlow, take the first of the places where they may be, since those overlap."""
    if _INIT_SIGNATURE in meta.signature_def:
        outputs = meta.signature_def[_INIT_SIGNATURE].outputs
        return [outputs[key].name for key in sorted(outputs)]
    for key in _INIT_COLLECTIONS:
        if key in meta.collection_def and (names := meta.collection_def[key].node_list.value):
            return list(names)
    return []


def _asset_files(meta: Proto) -> list[Proto]:
    if meta.asset_file_def or "saved_model_assets" not in meta.collection_def:
        return list(meta.asset_file_def)
    packed = meta.collection_def["saved_model_assets"].any_list.value
    return [protos.parse_binary("AssetFileDef", item.value, "an asset's entry") for item in packed]
