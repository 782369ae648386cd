"""Writing results as they come. Formats that go by column wait in temporary files."""

import contextlib
import json
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from jax_kernels import SparseTensor
from sparsejit.converter import ir, serving
from sparsejit.converter.atomic import atomic_path
from sparsejit.converter.errors import Error, InputError
from sparsejit.converter.ir import Array, Spec
from sparsejit.scoring.formats import STANDARD_STREAM, OutputFormat
from sparsejit.scoring.scorer import Scored, by_row, shape_of

_encode = json.JSONEncoder(check_circular=False).encode


class Sink:
    """The standard output, a device or a pipe, or a file that appears only once it is whole."""

    def __init__(self, path: Path, format: OutputFormat, stack: contextlib.ExitStack) -> None:
        self._format, self._stack = format, stack
        self._scratch: Path | None = None
        if path == STANDARD_STREAM:
            self._file: IO[bytes] = sys.stdout.buffer
        else:
            if not (path.is_fifo() or path.is_char_device()):
                path = stack.enter_context(atomic_path(path))
                self._scratch = path.parent  # the usual folder for temporary files may be memory
            self._file = stack.enter_context(path.open("wb"))
        # The reader of a pipe, such as `head`, is likely to write to the terminal too.
        self.is_shown = not self._file.seekable() or self._file.isatty()
        if self._file.isatty() and format == OutputFormat.NPZ:
            raise Error(".npz is binary: write it to a file with -o")

    def write_response(self, outputs: Mapping[str, Any]) -> None:
        """The results of one request, whatever their shapes."""
        if self._format == OutputFormat.JSON:
            self._file.write(_encode({"outputs": serving.json_columns(outputs)}).encode() + b"\n")
        elif self._format == OutputFormat.NPZ:
            flat = {k: _storable(k, x) for k, x in serving.flat_parts(outputs).items()}
            self._write_npz((name, x.dtype, x.shape, [x]) for name, x in flat.items())
        else:
            shapes = {name: shape_of(output) for name, output in outputs.items()}
            lengths = {tuple(shape[:1]) for shape in shapes.values()}
            if len(lengths) > 1 or () in lengths:
                raise InputError(f"JSON Lines needs outputs of one length, not the shapes {shapes}")
            self._write_lines(outputs)

    def write_rows(self, results: Iterable[Scored], specs: Mapping[str, Spec]) -> None:
        if self._format == OutputFormat.JSONL:
            for scored in results:
                self._write_lines(scored.outputs)
            return
        kind = _JsonColumn if self._format == OutputFormat.JSON else _NpyColumn
        columns: dict[str, Any] = {}
        for name, chunk in _chunks(results, specs):
            if name not in columns:
                spool = self._stack.enter_context(tempfile.TemporaryFile(dir=self._scratch))  # noqa: SIM115
                columns[name] = kind(name, spool)
            columns[name].append(chunk)
        ordered = [columns[name] for name in ir.part_names(specs)]
        if self._format == OutputFormat.NPZ:
            self._write_npz((c.name, c.dtype, c.shape, c.chunks()) for c in ordered)
            return
        self._file.write(b'{"outputs": {')
        for place, column in enumerate(ordered):
            self._file.write(f"{', ' * (place > 0)}{_encode(column.name)}: [".encode())
            column.spool.seek(0)
            shutil.copyfileobj(column.spool, self._file)
            self._file.write(b"]")
        self._file.write(b"}}\n")

    def _write_lines(self, outputs: Mapping[str, Any]) -> None:
        columns = [
            map(serving.json_columns, by_row(name, output))
            if isinstance(output, SparseTensor)
            else serving.json_values(output)
            for name, output in outputs.items()
        ]
        rows = (dict(zip(outputs, values, strict=True)) for values in zip(*columns, strict=True))
        self._file.write("".join(_encode(row) + "\n" for row in rows).encode())
        self._file.flush()

    def _write_npz(
        self, members: Iterable[tuple[str, np.dtype, tuple[int, ...], Iterable[Array]]]
    ) -> None:
        with zipfile.ZipFile(self._file, "w") as archive:
            for name, dtype, shape, chunks in members:
                header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False}
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array_header_1_0(member, header | {"shape": shape})
                    for chunk in chunks:
                        member.write(chunk.astype(dtype, copy=False).tobytes())


def _chunks(results: Iterable[Scored], specs: Mapping[str, Spec]) -> Iterator[tuple[str, Array]]:
    """Pieces of each flat part, which joined are what one request of all the rows would give."""
    done = 0
    extents: dict[str, Array] = {}
    for scored in results:
        for name, output in scored.outputs.items():
            if not isinstance(output, SparseTensor):
                yield name, output
                continue
            indices, shape = np.array(output.indices), np.array(output.dense_shape)
            indices[:, 0] += done
            extents[name] = np.maximum(extents.get(name, shape), shape)
            yield f"{name}/indices", indices
            yield f"{name}/values", np.asarray(output.values)
        done += scored.rows
    for name, extent in extents.items():
        yield f"{name}/dense_shape", np.array([done, *extent[1:]], np.int64)
    for name, spec in specs.items() if not done else ():
        shape_of_none = [0, *(dim or 0 for dim in (spec.shape or ())[1:])]
        parts = [np.zeros(shape_of_none, spec.dtype)] if not spec.sparse else [
            np.zeros((0, len(shape_of_none)), np.int64),
            np.zeros(0, spec.dtype),
            np.array(shape_of_none, np.int64),
        ]  # fmt: skip
        yield from zip(ir.part_names({name: spec}), parts, strict=True)


class _JsonColumn:
    def __init__(self, name: str, spool: IO[bytes]) -> None:
        self.name, self.spool = name, spool

    def append(self, chunk: Array) -> None:
        if len(chunk):
            items = _encode(serving.json_values(chunk))[1:-1]
            self.spool.write(f"{', ' * (self.spool.tell() > 0)}{items}".encode())


class _NpyColumn:
    """Its header comes first, yet needs the number of rows and the longest string."""

    dtype: np.dtype
    shape: tuple[int, ...]

    def __init__(self, name: str, spool: IO[bytes]) -> None:
        self.name, self._spool, self._count = name, spool, 0

    def append(self, chunk: Array) -> None:
        chunk = _storable(self.name, chunk)
        if not self._count:
            self.dtype, self.shape = chunk.dtype, (0, *chunk.shape[1:])
        if chunk.shape[1:] != self.shape[1:]:
            raise InputError(
                f"output '{self.name}' has rows of shape {list(self.shape[1:])} and of shape "
                f"{list(chunk.shape[1:])}, which one array cannot hold: write JSON or JSON Lines"
            )
        self.dtype = np.promote_types(self.dtype, chunk.dtype)
        self.shape = (self.shape[0] + len(chunk), *self.shape[1:])
        self._count += 1
        npy.write_array(self._spool, chunk, allow_pickle=False)

    def chunks(self) -> Iterator[Array]:
        self._spool.seek(0)
        return (npy.read_array(self._spool) for _ in range(self._count))


def _storable(name: str, array: Any) -> Array:
    """In a dtype that NumPy reads back without a pickle or another package."""
    array = np.asarray(array)
    if array.dtype != ir.STRING:
        return array.astype(np.float32) if array.dtype == ir.BFLOAT16 else array
    if any(item.endswith(b"\0") for item in array.flat):
        raise InputError(
            f"output '{name}' has a string that ends in a zero byte, which .npz would drop: "
            "write JSON or JSON Lines"
        )
    return array.astype(bytes)
