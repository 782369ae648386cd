"""The model that `load` and `from_function` give."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import jax.numpy as jnp

from jax_kernels.runtime import Options, Session, forks
from jax_kernels.runtime.as_jax.function import JaxFunction
from jax_kernels.runtime.as_jax.weights import layer_names_of, with_weights
from sparsejit import pickling
from sparsejit.converter import loading
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.ir import Spec
from sparsejit.converter.ir.graph import as_in_file
from sparsejit.converter.lowering import FrontEnd
from sparsejit.converter.stored import StoredModule

if TYPE_CHECKING:
    from sparsejit.scoring.frames import FrameReader
    from sparsejit.shrinking import TablesReport


class _Inputs(dict[str, Spec]):
    """Also finds an input under the number that TensorFlow gave it, such as `args_0`."""

    def __missing__(self, key: str) -> Spec:
        return as_in_file(self)[key]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in as_in_file(self)

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


class Model:
    """Call it with a mapping, or keywords, of inputs. It is safe to call from many threads."""

    def __init__(
        self,
        front_end: FrontEnd,
        options: Options | None = None,
        _source: pickling.Source | None = None,
    ) -> None:
        self._session, self._source = Session(front_end, options), _source
        self._frame_readers: dict[frozenset[str], FrameReader] = {}

    @property
    def inputs(self) -> dict[str, Spec]:
        """Each input's `dtype`, its `shape` (None where unknown), and whether it is `sparse`."""
        return _Inputs(self._session.inputs)

    @property
    def outputs(self) -> dict[str, Spec]:
        """As `inputs`. A ZipMap output is `[rows, classes]`, with the classes as its `keys`."""
        return self._session.outputs

    @property
    def compilations(self) -> int:
        """How many programs have been compiled so far."""
        return self._session.compilations

    def __call__(self, inputs: Any = None, /, **named: Any) -> dict[str, Any]:
        """Run one request. Raises InputError where TensorFlow or onnxruntime would reject it.

        `inputs` is a mapping, or a pandas data frame or Arrow table with a row for each example.
        """
        if type(inputs) is not dict and inputs is not None and _is_frame(inputs):
            return self._frame_reader(frozenset(named)).answer(inputs, named)
        return self._session.answer(inputs, named)

    def _frame_reader(self, others: frozenset[str] = frozenset()) -> "FrameReader":
        from sparsejit.scoring.frames import FrameReader

        if others not in self._frame_readers:
            self._frame_readers[others] = FrameReader(self._session, others)
        return self._frame_readers[others]

    def warm_up(
        self, example: Mapping[str, Any] | Sequence[Mapping[str, Any]], max_batch: int = 512
    ) -> None:
        """Compile ahead of traffic: for any batch up to `max_batch` of requests like `example`.

        It may be one request, or a list of several.
        """
        if not isinstance(max_batch, int) or max_batch < 1:
            raise InputError(f"max_batch must be a positive integer, not {max_batch!r}")
        examples: Any = example if isinstance(example, list | tuple) else [example]
        if not examples:
            raise InputError("warm_up needs at least one example")
        examples = [self._frame_reader().request(x) if _is_frame(x) else x for x in examples]
        self._session.warm_up(examples, max_batch)

    def as_jax(
        self, example: Mapping[str, Any], *, layer_names: bool = False
    ) -> tuple[JaxFunction, dict[str, Any]]:
        """A pure `fn(params, inputs)` for your own jit, grad and vmap, and its `params`.

        `params` holds the float weights under their checkpoint names, or with `layer_names` under
        such names as "dense/kernel". `fn` and `with_params` take either. `inputs` is a request, or
        `fn.prepare(request)`, which runs the host stage and pads. Sizes that only the data tells
        get the room that they have in `example`.
        """
        arrays, module = self._session.read(example, {}), self._session.module()
        function = JaxFunction(module, arrays, self._session.options.kernels)
        names = layer_names_of(module) if layer_names else {}
        return function, {names.get(key, key): jnp.asarray(x) for key, x in function.params.items()}

    def with_params(self, params: Mapping[str, Any]) -> "Model":
        """A model with these weights in place of some or all of its own. This one is unchanged."""
        module = with_weights(self._session.module(), params)
        return Model(StoredModule(module), self._session.options)

    def save(
        self,
        path: loading.PathLike,
        *,
        programs: bool = False,
        tables: Literal["int8", "float16", "bfloat16"] | None = None,
        example: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    ) -> "TablesReport | None":
        """Write a `.sjit` file, which stands alone, or an `.onnx` file.

        With `programs`, a `.sjit` file also holds the programs that have been compiled so far.

        `tables` writes the embedding tables in that format. The result then says how much smaller
        the file is, and how far the outputs moved on `example`: one request or a list of several,
        and by default some made-up ones.
        """
        if tables is not None:
            from sparsejit.shrinking import save_with_small_tables

            if programs:
                raise ModelError(
                    "programs would not fit the smaller tables: save with tables=, then load "
                    "that file, warm it up, and save it with programs=True"
                )
            examples: Any = [example] if isinstance(example, Mapping) else example
            return save_with_small_tables(self._session, path, tables, examples)
        if example is not None:
            raise InputError("save takes an example only with tables=")
        if programs and Path(path).suffix.lower() != ".sjit":
            raise ModelError(f"cannot write {path}: only a .sjit file can hold programs")
        if programs and not forks.forked:
            self._session.wait_for_programs()
        loading.write_model(self._session.module(programs), path)
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (pickling.pack(self._session, self._source),)


def _is_frame(inputs: Any) -> bool:
    kind = type(inputs)  # a frame's columns are attributes too
    is_pandas = hasattr(kind, "iloc")
    return hasattr(kind, "columns") if is_pandas else hasattr(kind, "__arrow_c_stream__")


def _unpickled(packed: pickling.Packed) -> Model:
    model = Model(*pickling.unpack(packed))
    model._session.use_stored_programs(where=None)
    return model
