"""Ops that read a tensor's shape, or give its elements another."""

from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.ir.graph import MAX_RANK
from sparsejit.converter.ir.sizes import size_origin
from sparsejit.converter.onnx.operands import integers, require_choice, to_matrix
from sparsejit.converter.onnx.registry import lowers


@lowers("Identity", any_operands=True)
def identity(x: Any) -> list[Any]:
    return [x]


@lowers("Shape")
def shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return ir.shape(x)[start or None : end]


@lowers("Size")
def size(x: Value) -> Value:
    return ir.size(x)


@lowers("Reshape")
def reshape(x: Value, target: Value, *, allowzero: int = 0) -> Value:
    target = ir.with_rank(ir.int64(target), 1)
    listed = target.known_elements()
    if allowzero or (listed is not None and 0 not in listed and None not in listed):
        return ir.reshape(x, target)
    if listed is None or x.shape is None:
        axes, copies = ir.iota(ir.dim(target, 0)), ir.equal(target, 0)
        ir.check(~copies | (axes < ir.size(ir.shape(x))), message=_NOTHING_TO_COPY)
        sizes = ir.select(copies, ir.gather(ir.shape(x), axes, out_of_range="zero"), target)
    else:
        sizes = ir.vector(*(_copy_if_zero(x, target, axis) for axis in range(len(listed))))
    if listed is None or any(
        n == -1 or (n is None and not size_origin(target, i)) for i, n in enumerate(listed)
    ):
        inferred, empty = (ir.reduce_max(ir.equal(sizes, n)) for n in (-1, 0))
        ir.check(~(inferred & empty), message="a -1 cannot be inferred beside a size of 0")
    return ir.reshape(x, _with_inferred(x, listed, sizes))


_NOTHING_TO_COPY = "a 0 in the new shape lies past the input's rank, so there is no size to copy"


def _copy_if_zero(x: Value, target: Value, axis: int) -> Value:
    """Element by element, so that what is known of each size stays known."""
    wanted = target[axis]
    if wanted.constant is not None and wanted.constant.item() != 0:
        return wanted
    if axis >= x.rank:
        ir.check(ir.not_equal(wanted, 0), message=_NOTHING_TO_COPY)
        return wanted
    if wanted.constant is not None or size_origin(target, axis) == (x, axis):
        return ir.dim(x, axis)
    return ir.select(ir.equal(wanted, 0), ir.dim(x, axis), wanted)


def _with_inferred(x: Value, listed: ir.Shape, sizes: Value) -> Value:
    """Resolve the -1 of a shape such as [0, 0, -1], where only the copied sizes are unknown."""
    if listed is None or x.shape is None or listed.count(-1) != 1:
        return sizes
    have = ir.product(n for axis, n in enumerate(x.shape) if listed[axis : axis + 1] != (0,))
    rest = ir.product(n for n in listed if n not in (0, -1))
    if have is None or rest is None or rest < 0 or have % rest:
        return sizes
    at = listed.index(-1)
    return ir.vector(sizes[:at], have // rest, sizes[at + 1 :])


@lowers("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return to_matrix(x, axis)


@lowers("Squeeze")
def squeeze(x: Value, listed: Value | None = None, *, axes: tuple[int, ...] | None = None) -> Value:
    chosen = integers(listed, axes)
    if not chosen:  # the result's rank depends on every size
        chosen = [axis for axis in range(x.rank) if x.static_dim(axis) == 1]
    return ir.squeeze(x, axes=chosen)


@lowers("Unsqueeze")
def unsqueeze(x: Value, listed: Value | None = None, *, axes: tuple[int, ...] = ()) -> Value:
    return ir.expand_dims(x, axes=integers(listed, axes))


@lowers("Transpose")
def transpose(x: Value, *, perm: tuple[int, ...] | None = None) -> Value:
    return ir.transpose(x, perm=range(x.rank)[::-1] if perm is None else perm)


@lowers("Concat")
def concat(*pieces: Value, axis: int) -> Value:
    return ir.concat(*pieces, axis=axis)


@lowers("Tile")
def tile(x: Value, repeats: Value) -> Value:
    return ir.tile(x, repeats)


@lowers("Expand")
def expand(x: Value, target: Value) -> Value:
    """Broadcasting goes both ways: a 1 in the target keeps the input's size."""
    target = ir.flatten(target)
    count = target.static_dim(0)
    if count > MAX_RANK:
        raise ModelError(f"cannot expand to rank {count}")
    sizes = []
    for axis in range(-max(x.rank, count), 0):
        have = ir.dim(x, axis) if -axis <= x.rank else ir.constant(1)
        want = target[axis] if -axis <= count else ir.constant(1)
        if want.constant is not None:
            sizes.append(have if want.constant.item() == 1 else want)
        elif have.constant is None:
            sizes.append(ir.select(ir.equal(want, 1), have, want))
        elif have.constant.item() == 1:
            sizes.append(want)
        else:
            fits = ir.equal(want, 1) | ir.equal(want, have)
            ir.check(fits, have, want, message="cannot expand a size of {0} to {1}")
            sizes.append(have)
    return ir.broadcast_to(x, ir.vector(*sizes) if sizes else [])


@lowers("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require_choice("mode", mode, ("DCR", "CRD"))
    batch, channels, height, width = ir.shape(ir.with_rank(x, 4))
    depth, block = channels // (blocksize * blocksize), (blocksize, blocksize)
    split = (*block, depth) if mode == "DCR" else (depth, *block)
    order = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    blocks = ir.transpose(ir.reshape(x, [batch, *split, height, width]), perm=order)
    return ir.reshape(blocks, [batch, depth, height * blocksize, width * blocksize])


@lowers("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require_choice("mode", mode, ("DCR", "CRD"))
    batch, channels, height, width = ir.shape(ir.with_rank(x, 4))
    rows, columns = height // blocksize, width // blocksize
    blocks = ir.reshape(x, [batch, channels, rows, blocksize, columns, blocksize])
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    depth = channels * (blocksize * blocksize)
    return ir.reshape(ir.transpose(blocks, perm=order), [batch, depth, rows, columns])
