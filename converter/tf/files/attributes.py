"""Node attributes, decoded on first use."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sparsejit.converter.errors import ModelError
from sparsejit.converter.protos import Proto
from sparsejit.converter.protos.tensors import decode_dtype, decode_shape, decode_tensor
from sparsejit.converter.tf.files.types import FunctionRef


class Attributes(Mapping[str, Any]):
    """A NodeDef's attributes over its op's defaults. One that nobody reads costs nothing."""

    __slots__ = ("_decoded", "_defaults", "_node")

    def __init__(self, node: Proto, defaults: Mapping[str, Proto]) -> None:
        self._node = node
        self._defaults = defaults
        self._decoded: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._decoded:
            stored = self._node.attr
            proto = stored[name] if name in stored else self._defaults[name]
            try:
                self._decoded[name] = _decode(proto)
            except ModelError as error:
                raise ModelError(
                    f"attribute {name!r} of node {self._node.name!r}: {error}"
                ) from None
        return self._decoded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._defaults or (isinstance(name, str) and name in self._node.attr)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted({*self._node.attr, *self._defaults}))

    def __len__(self) -> int:
        return len({*self._node.attr, *self._defaults})

    def __repr__(self) -> str:
        return f"<attributes {', '.join(self)}>"


def _decode(proto: Proto) -> Any:
    kind = proto.WhichOneof("kind")
    if kind is None:  # how early versions wrote an empty list
        return ()
    return _DECODERS[kind](getattr(proto, kind))


def _decode_list(proto: Proto) -> tuple[Any, ...]:
    fields = proto.ListFields()
    if len(fields) > 1:
        raise ModelError("a list holds values of several kinds")
    return tuple(_DECODERS[field.name](item) for field, items in fields for item in items)


def _decode_function(proto: Proto) -> FunctionRef:
    return FunctionRef(proto.name, {name: _decode(proto.attr[name]) for name in sorted(proto.attr)})


def _refuse_placeholder(name: str) -> None:
    raise ModelError(f"it is left to the caller as ${name}; generic functions are not supported")


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "s": bytes,
    "i": int,
    "f": float,
    "b": bool,
    "type": decode_dtype,
    "shape": decode_shape,
    "tensor": decode_tensor,
    "func": _decode_function,
    "list": _decode_list,
    "placeholder": _refuse_placeholder,
}
