"""Makers of TFLite's resizes, shuffles, gathers and scatters. Their indices are constants, so that
any chip runs them."""

import math

import numpy as np

from .random_functions import form, fresh, inner, like, result
from .tflite_writer import constant

_NUMBERS = "int8 uint8 int32 int64 float32"


def _as_image(d, x):
    """`x` with four axes."""
    shape = (1, 1, 1, *x.shape)[-4:]
    return x if x.shape == shape else inner(d, "RESHAPE", [x, constant(shape)], like(d, x, shape))


def _resize(d, kind, x, sizes, **options):
    y = like(d, x, (x.shape[0], *sizes, x.shape[3]))
    d.add(kind, [x, constant(sizes)], y, **options)


def _new_sizes(d, x):
    most = 1 if d.is_large(x.shape) else 3
    return [d.pick([n * d.between(1, most), d.between(1, most * n + 1)]) for n in x.shape[1:3]]


@form("RESIZE_NEAREST_NEIGHBOR", "int8 uint8 int16 float32", "int8 int16")
def _resize_nearest(d, kind, x):
    options = {"AlignCorners": d.chance(0.4), "HalfPixelCenters": d.chance(0.5)}
    _resize(d, kind, x := _as_image(d, x), _new_sizes(d, x), **options)


@form("RESIZE_BILINEAR", "int8 uint8 int16 float32", "int8")
def _resize_bilinear(d, kind, x):
    x, (aligned, half) = _as_image(d, x), d.pick([(0, 0), (0, 1), (1, 0)])
    sizes = _new_sizes(d, x)
    if x.type == "uint8":  # which is exact for these factors
        sizes = [(n - aligned) * d.pick([1, 2, 4]) + aligned for n in x.shape[1:3]]
    _resize(d, kind, x, sizes, AlignCorners=aligned, HalfPixelCenters=half)


def _space_to_batch(d, x, add):
    blocks = np.array([d.between(1, 3) for _ in x.shape[1:-1]])
    before = d.rng.integers(0, 3, len(blocks))
    if x.type in ("int8", "float32"):  # TFLite Micro pads with whatever its arena held
        blocks, before = np.gcd(x.shape[1:-1], d.pick([2, 3, 6])), 0 * before
    after = -(x.shape[1:-1] + before) % blocks
    pixels = ((x.shape[1:-1] + before + after) // blocks).tolist()
    y = like(d, x, (x.shape[0] * int(blocks.prod()), *pixels, x.shape[-1]))
    return add(
        "SPACE_TO_BATCH_ND", [x, constant(blocks), constant(np.c_[before, after])], y
    ), blocks


@form("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", f"{_NUMBERS} int16", "int8")
def _batch_shuffle(d, kind, x):
    x = x if len(x.shape) == 3 else _as_image(d, x)
    if kind == "SPACE_TO_BATCH_ND":
        _space_to_batch(d, x, d.add)
        return
    x, blocks = _space_to_batch(d, x, d.model.add)
    whole = x.shape[1:-1] * blocks
    crops = np.array([[d.between(0, (n - 1) // 2) for _ in range(2)] for n in whole])
    shape = (x.shape[0] // int(blocks.prod()), *(whole - crops.sum(1)).tolist(), x.shape[-1])
    d.add(kind, [x, constant(blocks), constant(crops)], like(d, x, shape))


@form("DEPTH_TO_SPACE", _NUMBERS, "int8")
def _depth_to_space(d, kind, x):
    x = _as_image(d, x)
    batch, height, width, depth = x.shape
    block = max(n for n in (1, 2, 3) if depth % n**2 == 0)
    shape = (batch, height * block, width * block, depth // block**2)
    d.add(kind, [x], like(d, x, shape), BlockSize=block)


@form("MIRROR_PAD", f"{_NUMBERS} int16", "int8")
def _mirror_pad(d, kind, x):
    symmetric, most = d.between(0, 1), 0 if d.is_large(x.shape) else 2
    amounts = np.array([d.rng.integers(0, min(n + symmetric, most + 1), 2) for n in x.shape])
    y = like(d, x, (x.shape + amounts.sum(1)).tolist())
    d.add(kind, [x, constant(amounts)], y, Mode=symmetric)


@form("REVERSE_V2", f"{_NUMBERS} int16 bool", "int8 int16")
def _reverse(d, kind, x):
    first = d.between(0, len(x.shape) - 1)
    axes = range(first, d.between(first + 1, len(x.shape)))  # the runtimes want neighbours
    d.add(kind, [x, constant(axes)], like(d, x, x.shape))


@form("TILE", f"{_NUMBERS} bool")
def _tile(d, kind, x):
    counts = d.rng.integers(1, 4, len(x.shape))
    d.add(kind, [x, constant(counts)], like(d, x, (x.shape * counts).tolist()))


@form("BROADCAST_TO", f"{_NUMBERS} int16 bool", "int8 int16")
def _broadcast_to(d, kind, x):
    shape = [d.between(1, 3) if n == 1 else n for n in (1, *x.shape)[-4:]]
    d.add(kind, [x, constant(shape)], like(d, x, shape))


@form("FILL", "int8 int16 int32 int64 float32 bool")
def _fill(d, kind, x):
    value = fresh(d, (), x.type, like=x, fixed=True)
    d.add(kind, [constant(x.shape), value], like(d, x, x.shape))


@form("ZEROS_LIKE", "int8 int32 int64 float32")
def _zeros_like(d, kind, x):
    d.add(kind, [x], like(d, x, x.shape))


@form("RANK", "int8 float32")
def _rank(d, kind, x):
    d.add(kind, [x], result(d, (), "int32"))


@form("BROADCAST_ARGS", "int32")
def _broadcast_args(d, kind, x):
    shapes = [constant([d.pick([1, n]) for n in shape]) for shape in (x.shape, x.shape[-1:])]
    d.add(kind, shapes, result(d, [len(x.shape)], "int32"))


@form("RANGE", "int32 int64 float32")
def _range(d, kind, x):
    start, count = d.between(-9, 9), d.between(1, 9)
    step = d.pick([-3, 2]) * (0.3 if x.type == "float32" else 1)
    bounds = [constant(each, x.type) for each in (start, start + (count - 0.5) * step, step)]
    bounds[1].data += x.type != "float32" and step > 0
    count = math.ceil((bounds[1].data - start) / step)
    d.add(kind, bounds, result(d, [count], x.type))


@form("GATHER", f"{_NUMBERS} int16 bool", "int8")
def _gather(d, kind, x):
    rank = len(x.shape)
    axis = d.between(0, rank - 1)
    batch = d.pick([0, d.between(0, axis)])
    own = [d.between(1, 3) for _ in range(d.between(1, 2 if rank < 4 else 1))]
    indices = constant(d.rng.integers(x.shape[axis], size=(*x.shape[:batch], *own)))
    y = like(d, x, (*x.shape[:axis], *own, *x.shape[axis + 1 :]))
    d.add(kind, [x, indices], y, Axis=d.axis(axis, rank), BatchDims=batch)


def _rows_of_indices(d, shape):
    """Indices into the first few axes of `shape`, and the shape of what they point to."""
    depth, count = d.between(1, len(shape)), d.between(1, 7)
    return constant(d.rng.integers(shape[:depth], size=(count, depth))), (count, *shape[depth:])


@form("GATHER_ND", f"{_NUMBERS} int16 bool", "int8")
def _gather_nd(d, kind, x):
    indices, shape = _rows_of_indices(d, x.shape)
    d.add(kind, [x, indices], like(d, x, shape))


@form("SCATTER_ND", f"{_NUMBERS} bool")
def _scatter_nd(d, kind, x):
    sizes = [d.between(1, 3) for _ in range(d.between(1, 2))]
    indices = constant(d.rng.integers(sizes, size=(x.shape[0], len(sizes))))
    shape = (*sizes, *x.shape[1:])
    d.add(kind, [indices, x, constant(shape)], like(d, x, shape))


@form("EMBEDDING_LOOKUP", "int8 int32 float32")
def _embedding_lookup(d, kind, x):
    table = fresh(d, (d.between(2, 9), *x.shape[-2:]), x.type)
    table.zero = 0
    ids = constant(d.rng.integers(table.shape[0], size=5))
    d.add(kind, [ids, table], like(d, table, (5, *table.shape[1:])))


@form("DYNAMIC_UPDATE_SLICE", "int8 int16 int32 int64 float32 bool", "int8")
def _dynamic_update_slice(d, kind, x):
    shape = [d.pick([n, d.between(1, n)]) for n in x.shape]
    update = fresh(d, tuple(shape), x.type, like=x, fixed=tuple(shape) != x.shape and d.chance(0.3))
    starts = constant([d.between(-1, n) for n in x.shape])
    d.add(kind, [x, update, starts], like(d, x, x.shape))


@form("TOPK_V2", f"{_NUMBERS} int16")
def _top_k(d, kind, x):
    shape = (*x.shape[:-1], d.between(1, min(x.shape[-1], 4)))
    d.add(kind, [x, constant(shape[-1])], [like(d, x, shape), result(d, shape, "int32")])


@form("ONE_HOT", f"{_NUMBERS} bool")
def _one_hot(d, kind, x):
    shape, depth = list(x.shape[:2]), d.between(5, 30)
    indices = fresh(d, tuple(shape), d.pick(["int32", "int64"]))
    values = [fresh(d, (), x.type, like=x, fixed=True) for _ in range(2)]
    axis = d.between(-1, len(shape))
    shape.insert(axis % (len(shape) + 1), depth)
    d.add(kind, [indices, constant(depth), *values], like(d, x, shape), Axis=axis)
