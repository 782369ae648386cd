"""Bands and diagonals of matrices."""

from dataclasses import dataclass
from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.tf.ops.operands import require_equal, static_ints
from sparsejit.converter.tf.registry import lowers


@lowers("MatrixBandPart")
def band_part(x: Value, below: Value, above: Value) -> Value:
    """A negative count keeps that whole triangle."""
    rows, columns, below, above = ir.dim(x, -2), ir.dim(x, -1), ir.int64(below), ir.int64(above)
    fits = (below <= rows) & (above <= columns)
    ir.check(fits, below, above, message="the matrix lacks {0} diagonals below or {1} above")
    offsets = ir.iota(columns) - ir.iota(rows)[:, None]
    inside = ((below < 0) | (offsets >= -below)) & ((above < 0) | (offsets <= above))
    return ir.select(inside, x, ir.zero(x.dtype))


def _offsets(k: Value | None) -> tuple[int, int]:
    listed = [0] if k is None else static_ints(k)
    if len(listed) not in (1, 2) or listed[0] > listed[-1]:
        raise ModelError(f"{listed} is neither a diagonal nor a range of them")
    return listed[0], listed[-1]


def _merge_last_two(x: Value) -> Value:
    return ir.reshape(x, ir.vector(ir.shape(x)[:-2], ir.dim(x, -2) * ir.dim(x, -1)))


@dataclass(frozen=True)
class _Band:
    """Diagonals `low` to `high` of a matrix. Packed, they are rows of one length, highest first."""

    rows: Value
    columns: Value
    low: int
    high: int
    align: str  # to which side the short ones above, and those below, are packed

    @staticmethod
    def of(x: Value, k: Value | None, align: str) -> "_Band":
        band = _Band(ir.dim(x, -2), ir.dim(x, -1), *_offsets(k), align)
        for offset in {band.low, band.high} - {0}:
            inside = (-band.rows < offset) & (band.columns > offset)
            ir.check(inside, message=f"the matrix has no diagonal {offset}")
        return band

    def longest(self) -> Value:
        length: Value = ir.minimum(self.rows + min(self.high, 0), self.columns - max(self.low, 0))
        return length

    def length(self, offsets: Value) -> Any:
        return ir.minimum(self.rows + ir.minimum(offsets, 0), self.columns - ir.maximum(offsets, 0))

    def indent(self, offsets: Value) -> Any:
        above, below = ({"LEFT": False, "RIGHT": True}[side] for side in self.align.split("_"))
        to_right = ((offsets < 0) | above) & ((offsets > 0) | below)
        return ir.select(to_right, self.longest() - self.length(offsets), 0)

    def pack(self, x: Value, fill: Value) -> Value:
        single = self.low == self.high
        count = self.high - self.low + 1
        offsets = ir.constant(self.high) if single else (self.high - ir.iota(count))[:, None]
        steps = ir.iota(self.longest()) - self.indent(offsets)
        row, column = steps - ir.minimum(offsets, 0), steps + ir.maximum(offsets, 0)
        flat = _merge_last_two(x)
        found = ir.gather(flat, row * self.columns + column, axis=-1, out_of_range="zero")
        if single:
            return found
        return ir.select((steps >= 0) & (steps < self.length(offsets)), found, fill)

    def unpack(self, packed: Value, background: Value) -> Value:
        require_equal(ir.dim(packed, -1), self.longest(), "diagonals of length {0}, not {1}")
        row, column = ir.iota(self.rows)[:, None], ir.iota(self.columns)
        offsets, positions = column - row, ir.minimum(row, column)
        if self.low < self.high:
            require_equal(ir.dim(packed, -2), self.high - self.low + 1, "{0} diagonals, not {1}")
            positions += (self.high - offsets) * self.longest() + self.indent(offsets)
            packed = _merge_last_two(packed)
        found = ir.gather(packed, positions, axis=-1, out_of_range="zero")
        return ir.select((offsets >= self.low) & (offsets <= self.high), found, background)


@lowers("MatrixDiagV3")
def matrix_diag_v3(
    packed: Value, k: Value, rows: Value, columns: Value, fill: Value, *, align: str = "RIGHT_LEFT"
) -> Value:
    """A size of -1 is the least that holds the diagonals. With two of them, it is square."""
    (low, high), rows, columns = _offsets(k), ir.int64(rows), ir.int64(columns)
    fewest_rows, fewest_columns = (
        ir.dim(packed, -1) - min(high, 0),
        ir.dim(packed, -1) + max(low, 0),
    )
    open_rows, open_columns = ir.equal(rows, -1), ir.equal(columns, -1)
    square, side = open_rows & open_columns, ir.maximum(fewest_rows, fewest_columns)
    rows = ir.select(square, side, ir.select(open_rows, fewest_rows, rows))
    columns = ir.select(square, side, ir.select(open_columns, fewest_columns, columns))
    return _Band(rows, columns, low, high, align).unpack(packed, fill)


@lowers("MatrixDiagV2")
def matrix_diag_v2(packed: Value, k: Value, rows: Value, columns: Value, fill: Value) -> Value:
    return matrix_diag_v3(packed, k, rows, columns, fill, align="LEFT_LEFT")


@lowers("MatrixDiag", "BatchMatrixDiag")
def matrix_diag(diagonal: Value) -> Value:
    steps = ir.iota(ir.dim(diagonal, -1))
    on_diagonal = ir.equal(steps[:, None], steps)
    return ir.select(on_diagonal, diagonal[..., None], ir.zero(diagonal.dtype))


@lowers("MatrixDiagPartV3")
def matrix_diag_part_v3(x: Value, k: Value, fill: Value, *, align: str = "RIGHT_LEFT") -> Value:
    return _Band.of(x, k, align).pack(x, fill)


@lowers("MatrixDiagPart", "BatchMatrixDiagPart", "MatrixDiagPartV2")
def matrix_diag_part(x: Value, k: Value | None = None, fill: Value | None = None) -> Value:
    return _Band.of(x, k, "LEFT_LEFT").pack(x, ir.zero(x.dtype) if fill is None else fill)


@lowers("MatrixSetDiagV3")
def matrix_set_diag_v3(
    x: Value, packed: Value, k: Value | None, *, align: str = "RIGHT_LEFT"
) -> Value:
    band = _Band.of(x, k, align)
    batch = ir.shape(packed)[: -1 if band.low == band.high else -2]
    require_equal(ir.shape(x)[:-2], batch, "{0} matrices, but diagonals for {1}")
    return band.unpack(packed, x)


@lowers("MatrixSetDiag", "BatchMatrixSetDiag", "MatrixSetDiagV2")
def matrix_set_diag(x: Value, packed: Value, k: Value | None = None) -> Value:
    return matrix_set_diag_v3(x, packed, k, align="LEFT_LEFT")


@lowers("Diag")
def diag(diagonal: Value) -> Value:
    return ir.reshape(matrix_diag(ir.flatten(diagonal)), ir.vector(*[ir.shape(diagonal)] * 2))


@lowers("DiagPart")
def diag_part(x: Value) -> Value:
    half, other_half = ir.shape(x)[: x.rank // 2], ir.shape(x)[x.rank // 2 :]
    require_equal(half, other_half, "the two halves of the shape differ: {0} and {1}")
    side = ir.reduce_prod(half)
    return ir.reshape(matrix_diag_part(ir.reshape(x, [side, side])), half)
