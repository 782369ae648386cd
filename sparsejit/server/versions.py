"""One version of a model in memory: all its signatures, on one set of weights."""

import functools
from collections.abc import Callable

from jax_kernels.runtime import CUSTOM_LOWERINGS, Options, Session, bind_host_op
from sparsejit.converter import ir, loading
from sparsejit.converter.errors import Error, ModelError
from sparsejit.converter.locating import Located, locate
from sparsejit.converter.lowering import FrontEnd
from sparsejit.converter.protos.tensors import encode_dtype
from sparsejit.converter.tf import files
from sparsejit.converter.tf.files.methods import CALL
from sparsejit.converter.tf.importer import TfFrontEnd
from sparsejit.server import sharing
from sparsejit.server.messages import Proto, message_class
from sparsejit.server.refusals import Code, Refusal, as_refusal, log
from sparsejit.server.settings import Settings
from sparsejit.server.signatures import Signature

Readers = dict[str, Callable[[], FrontEnd]]

DEFAULT_SIGNATURE = "serving_default"
_PREDICT = "tensorflow/serving/predict"


class Version:
    """It loads if its default signature does or, where it has none, if any does."""

    def __init__(self, model: str, number: int, path: str, settings: Settings) -> None:
        self.model, self.number, self.path = model, number, path
        self.signatures: dict[str, Signature] = {}
        self._refused: dict[str, Refusal] = {}
        self._located = locate(path)  # a remote model's copy lasts as long as this does
        with self._located.explained():
            self._load(*_read(self._located, settings), settings)

    def _load(self, readers: Readers, declared: dict[str, Proto], settings: Settings) -> None:
        self._default = next(iter(readers)) if len(readers) == 1 else DEFAULT_SIGNATURE
        options = Options(settings.device, compile="background")
        for name, read in readers.items():
            try:
                self.signatures[name] = Signature(name, read(), options)
            except Error as error:
                if name == self._default:
                    raise
                self._refused[name] = as_refusal(error)
                log.warning("%s cannot serve its signature '%s': %s", str(self), name, str(error))
        if not self.signatures:
            raise as_refusal(next(iter(self._refused.values())))
        sharing.share_weights([signature.session for signature in self.signatures.values()])
        made = {name: _signature_def(each.session) for name, each in self.signatures.items()}
        self.signature_defs = message_class("SignatureDefMap")(signature_def=made | declared)

    def __str__(self) -> str:
        return f"version {self.number} of '{self.model}'"

    def signature(self, name: str, if_missing: Code = Code.INVALID_ARGUMENT) -> Signature:
        if (found := self.signatures.get(name or self._default)) is not None:
            return found
        if name == DEFAULT_SIGNATURE != self._default:
            return self.signatures[self._default]
        if name in self._refused:
            raise as_refusal(self._refused[name])
        raise Refusal(
            if_missing,
            f'Serving signature name: "{name or self._default}" not found in signature def. '
            f"The model has {', '.join(map(repr, self.signatures))}",
        )


def _read(located: Located, settings: Settings) -> tuple[Readers, dict[str, Proto]]:
    """A way to read each signature, and the SignatureDefs of the file."""
    if (path := located.file).suffix.lower() in (".sjit", ".onnx"):
        only = loading.read_model(located, None, None, bind=bind_host_op, custom=CUSTOM_LOWERINGS)
        return {getattr(only, "signature_name", None) or DEFAULT_SIGNATURE: lambda: only}, {}
    model = files.read_model(path)
    tags = settings.saved_model_tags
    declared = model.keep_meta_graph(tags.split(",") if tags else None)
    names = [name for name in model.signature_names() if name != CALL] or model.signature_names()
    if not names:
        raise ModelError(f"{path} has no signature; save the model with signatures=")
    # Or a version that is half copied would serve whichever signatures do without the rest.
    if model.checkpoint is not None:
        model.checkpoint.check_lengths()
    restored: list[TfFrontEnd] = []

    def read(name: str) -> TfFrontEnd:
        if not restored:
            restored.append(TfFrontEnd(model, name, bind=bind_host_op, custom=CUSTOM_LOWERINGS))
        if restored[0].refused_at_load:
            model.check_assets()
        return restored[0].with_signature(name)

    return {name: functools.partial(read, name) for name in names}, declared


def _signature_def(session: Session) -> Proto:
    """For a file that has none."""
    proto = message_class("SignatureDef")(method_name=_PREDICT)
    for infos, specs in ((proto.inputs, session.inputs), (proto.outputs, session.outputs)):
        types = [type for spec in specs.values() for type in spec.part_types()]
        for name, type in zip(ir.part_names(specs), types, strict=True):
            info = infos[name]
            info.name = name
            if type.dtype in ir.DTYPES.values():  # some are not known before a request
                info.dtype = encode_dtype(type.dtype)
            info.tensor_shape.unknown_rank = type.shape is None
            for dim in type.shape or ():
                info.tensor_shape.dim.add(size=-1 if dim is None else dim)
    return proto
