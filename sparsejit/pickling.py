"""A model as plain data: the bytes of its .sjit file, with the programs compiled so far."""

import dataclasses
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax

from jax_kernels.runtime import CUSTOM_LOWERINGS, Options, Session, bind_host_op, forks
from jax_kernels.runtime.devices import gpu_memory
from sparsejit.converter.custom import adopt_custom_nodes, custom_nodes
from sparsejit.converter.errors import ModelError
from sparsejit.converter.loading import PathLike, read_model
from sparsejit.converter.locating import Located
from sparsejit.converter.lowering import FrontEnd
from sparsejit.converter.sjit.reader import read_stream
from sparsejit.converter.sjit.writer import write_stream
from sparsejit.converter.stored import StoredModule
from sparsejit.op_modules import import_ops, modules_of_ops


class Source(NamedTuple):
    """Where a model was loaded from."""

    path: PathLike | Located
    signature: str | None
    outputs: Sequence[str] | None

    def read(self) -> FrontEnd:
        return read_model(*self, bind=bind_host_op, custom=CUSTOM_LOWERINGS)


class _Device(NamedTuple):
    platform: str
    id: int


class Packed(NamedTuple):
    model: bytes | Source  # a model that is lowered for each request has no file but its own
    options: Options
    op_modules: Mapping[str, str] | None = None


def pack(session: Session, source: Source | None) -> Packed:
    options = dataclasses.replace(session.options, device=_named(session.options.device))
    if source is not None and not session.has_single_graph:
        return Packed(source, options, modules_of_ops())
    module = session.module(programs=not forks.forked)
    write_stream(module, stream := io.BytesIO())
    used = {node.attrs["name"] for node in custom_nodes(module.graph)}
    modules = {name: home for name, home in modules_of_ops().items() if name in used}
    return Packed(stream.getvalue(), options, modules)


def unpack(packed: Packed) -> tuple[FrontEnd, Options, Source | None]:
    gpu_memory.share()
    options = dataclasses.replace(packed.options, device=_found(packed.options.device))
    import_ops(packed.op_modules or {})
    if isinstance(packed.model, Source):
        return packed.model.read(), options, packed.model
    module = read_stream(io.BytesIO(packed.model))
    adopt_custom_nodes(module.graph, CUSTOM_LOWERINGS)
    return StoredModule(module), options, None


def _named(device: Any) -> Any:
    if isinstance(device, jax.sharding.Mesh):
        raise ModelError(
            "a model on a mesh cannot be pickled: save it, and load it on a mesh there"
        )
    return _Device(device.platform, device.id) if isinstance(device, jax.Device) else device


def _found(device: Any) -> Any:
    if not isinstance(device, _Device):
        return device
    for found in jax.devices(device.platform):
        if found.id == device.id:
            return found
    raise ModelError(f"the model was on {device.platform} device {device.id}, which is not here")
