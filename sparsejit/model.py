"""The model that `load` and `from_function` give."""

from collections.abc import Mapping
from typing import Any

from converter import loading
from converter.ir import Spec
from converter.lowering import FrontEnd
from jax_kernels.runtime import Options, Session


class Model:
    """Call it with a mapping, or keywords, of inputs. It is safe to call from many threads."""

    def __init__(self, front_end: FrontEnd, options: Options | None = None) -> None:
        self._session = Session(front_end, options)

    @property
    def inputs(self) -> dict[str, Spec]:
        """Each input's `dtype`, its `shape` (None where unknown), and whether it is `sparse`."""
        return self._session.inputs

    @property
    def outputs(self) -> dict[str, Spec]:
        return self._session.outputs

    @property
    def compilations(self) -> int:
        """How many programs have been compiled so far."""
        return self._session.compilations

    def __call__(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        """Run one request. Raises InputError where TensorFlow or onnxruntime would reject it."""
        return self._session(inputs, **named)

    def save(self, path: loading.PathLike) -> None:
        """Write a `.sjit` file, which stands alone, or an `.onnx` file."""
        loading.write_model(self._session.module(), path)
