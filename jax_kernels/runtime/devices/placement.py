"""Where a model's arrays live: its weights, on their device once, and its requests."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jax_kernels import native
from jax_kernels.padded import dispatch
from jax_kernels.runtime import forks
from jax_kernels.runtime.devices import gpu_memory
from jax_kernels.runtime.devices.workspaces import Workspaces
from jax_kernels.runtime.options import Options
from jax_kernels.runtime.sizes.polynomials import Extent
from jax_kernels.runtime.staging.tensor import Tensor
from sparsejit.converter.errors import Error
from sparsejit.converter.ir import Array, Graph, Value

# A constant up to this many elements is written into the program, where rules can see it.
_LARGEST_EMBEDDED = 64
_INSTALL = {"gpu": "pip install 'sparsejit[cuda]'", "tpu": "pip install 'sparsejit[tpu]'"}


def is_argument(x: Value) -> bool:
    """Whether programs take this constant or weight as an argument."""
    return x.data is not None and x.data.size > _LARGEST_EMBEDDED


def find_device(device: Any) -> Any:
    """The jax.Device or Mesh that is meant. There is no fall-back to another kind."""
    gpu_memory.share_in_a_child()
    forks.note_start()
    if device is None:
        device = jax.config.values["jax_default_device"] or jax.default_backend()
    if device == "cpu" and (inline := _inline_cpu()) is not None:
        return inline
    if isinstance(device, jax.Device | jax.sharding.Mesh):
        return device
    if not isinstance(device, str) or device not in ("cpu", *_INSTALL, jax.default_backend()):
        raise Error(f"device must be 'cpu', 'gpu', 'tpu', a jax.Device or a Mesh, not {device!r}")
    try:
        return jax.devices(device)[0]
    except RuntimeError:
        found = sorted({d.platform for d in jax.devices()})
        remedy = (
            f"install its plugin ({_INSTALL[device]})"
            if device in _INSTALL
            else "check JAX_PLATFORMS"
        )
        raise Error(f"JAX finds no {device.upper()}, only {', '.join(found)}: {remedy}") from None


def runs_natively(options: Options) -> bool:
    """Whether programs for one device get the C++ kernels."""
    if options.forms:
        return False
    with native.using(options.kernels), native.noting_use():  # asking is not yet a use
        return find_device(options.device).platform == "cpu" and dispatch.register_handlers()


@functools.cache
def _inline_cpu() -> Any:
    """The CPU, through a client that runs programs on the calling thread.

    JAX's own client hands each call to another thread, which takes longer than a small model does.
    """
    try:
        from jaxlib.xla_client import make_cpu_client

        jax.devices("cpu")  # so that JAX has registered its handlers
        client: Any = make_cpu_client(asynchronous=False, num_devices=1)
        return client.devices()[0]
    except (ImportError, TypeError, RuntimeError):
        return None


class Weights:
    """For one device. All programs of a model share one of these."""

    smallest_bucket = 1

    def __init__(self, device: Any) -> None:
        self.device, self._remote = device, device.platform != "cpu"
        self.sharding: Any = jax.sharding.SingleDeviceSharding(self.device)
        self.devices, self.arrangement = [device], f"{device.id}"
        self.is_plain_cpu = not self._remote and device is _inline_cpu()
        self._placed: dict[int, tuple[Array, Any]] = {}
        self.workspaces = Workspaces(self.sharding)

    def suited(self, options: Options) -> Options:
        """With what this device always gets."""
        return dataclasses.replace(options, narrow=options.narrow or self.device.platform != "cpu")

    def share_with(self, other: "Weights") -> None:
        """Before any call: an array that both hold goes to their one device only once."""
        self._placed, self.workspaces = other._placed, other.workspaces

    def arguments_for(self, graph: Graph) -> list[Value]:
        return [x for x in graph.stored_values() if is_argument(x)]

    def argument_type(self, value: Value) -> Any:
        return jax.ShapeDtypeStruct(value.static().shape, value.dtype, sharding=self.sharding)

    def on_device(self, value: Value) -> Any:
        data = value.static()
        if id(data) not in self._placed:
            with jax.enable_x64(True):
                self._placed[id(data)] = data, self._place(value)
        return self._placed[id(data)][1]

    def _place(self, value: Value) -> Any:
        # On the CPU an aligned array is shared, not copied.
        return jax.device_put(value.static(), self.sharding, may_alias=True)

    def tensors(self, values: Sequence[Value], arguments: Sequence[Any]) -> dict[Value, Tensor]:
        """The weights as a trace sees them."""
        pairs = zip(values, arguments, strict=True)
        return {value: Tensor(value.dtype, data.shape, data) for value, data in pairs}

    def request_type(self, dtype: np.dtype, size: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((size,), dtype, sharding=self.sharding)

    def placing(self) -> contextlib.AbstractContextManager[Any]:
        """The scope in which programs are traced and compiled."""
        return jax.default_device(self.device)

    def spread(self, data: Any, dims: Sequence[Extent]) -> Any:
        """An input of the program, laid over the devices."""
        return data

    def fetch(self, results: Sequence[Any]) -> list[Array]:
        if self._remote:
            for result in results:
                result.copy_to_host_async()
        return list(map(np.asarray, results))
