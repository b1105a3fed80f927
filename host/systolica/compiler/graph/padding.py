"""Padding that the node after it can supply, so that the padded tensor is never made."""

from dataclasses import replace

from ...ir import Graph, Node, Tensor, Window, is_float
from ...ops.conv import ArrayConv
from ...ops.movement import ConstantPad, Reshape
from ...ops.window_reduce import WindowReduce, is_small


def fold_padding(graph: Graph) -> Graph:
    """Let a convolution or a pool read the tensor before its padding. If no other node reads the
    padded one, `remove_dead_nodes` then drops it."""
    makers, nodes = dict[Tensor, Node](), list[Node]()
    for node in graph.nodes:
        while (maker := makers.get(node.inputs[0])) and isinstance(pad := maker.op, ConstantPad):
            x = maker.inputs[0]
            if isinstance(node.op, Reshape) and (widths := _reshaped_widths(pad, maker, node)):
                # The padding moves behind the reshape, as from 1-D to 2-D before a convolution.
                sides = (sum(widths.get(axis, ())) for axis in range(node.output.rank))
                shape = tuple(n - side for n, side in zip(node.output.shape, sides, strict=True))
                inner = Tensor(x.name, shape, x.dtype)
                nodes.append(Node(Reshape(shape), (x,), (inner,), node.layer))
                node = Node(replace(pad, widths=widths), (inner,), node.outputs, node.layer)
            elif folded := _into_convolution(pad, x, node) or _into_pool(pad, x, node):
                node = folded
            else:
                break
        makers[node.output] = node
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _reshaped_widths(pad: ConstantPad, maker: Node, reshape: Node) -> dict[int, tuple[int, int]]:
    """The widths by the axes of a reshape to an image, if it only adds or drops axes of size 1."""
    old, new = (
        {axis: size for axis, size in enumerate(node.output.shape) if size > 1}
        for node in (maker, reshape)
    )
    if reshape.output.rank != 4 or [*old.values()] != [*new.values()] or not maker.inputs[0].size:
        return {}
    return {to: pad.widths[axis] for axis, to in zip(old, new, strict=True) if axis in pad.widths}


def _window_over(x: Tensor, pad: ConstantPad, window: Window, node: Node) -> Window:
    """The same window, over the image `x` that `pad` surrounds."""
    before = (window.before[k] + pad.widths.get(k + 1, (0, 0))[0] for k in (0, 1))
    return replace(window, before=tuple(before)).padded_to(x.shape[1:3], node.output.shape[1:3])


def _into_convolution(pad: ConstantPad, x: Tensor, node: Node) -> Node | None:
    """Zeros around the pixels are the window's padding. Channels of zeros need no weights."""
    if not isinstance(conv := node.op, ArrayConv) or pad.value != conv.input_zero:
        return None
    padded, weights, *bias = node.inputs
    if x.shape[0] != padded.shape[0] or not x.size:
        return None
    if x.shape[3] != padded.shape[3]:
        if weights.shape[3] != padded.shape[3] or is_float(x.dtype):  # 0 · ∞ is not 0
            return None
        first = pad.widths[3][0]
        weights = Tensor.constant(weights.name, weights.stored[..., first : first + x.shape[3]])
    if x.shape[1:3] != padded.shape[1:3]:
        if conv.is_pointwise:
            return None
        conv = replace(conv, window=_window_over(x, pad, conv.window, node))
    return replace(node, op=conv, inputs=(x, weights, *bias))


def _into_pool(pad: ConstantPad, x: Tensor, node: Node) -> Node | None:
    """If the pool has no padding of its own, and each window still has a pixel of the image."""
    if not isinstance(pool := node.op, WindowReduce) or is_float(x.dtype):
        return None
    own, padded = pool.window, node.inputs[0]
    if x.shape[::3] != padded.shape[::3] or any(own.before + own.after) or own.ceil_mode:
        return None
    window = _window_over(x, pad, own, node)
    sides = zip(window.size, window.before, window.after, strict=True)
    if own.dilation != (1, 1) or not x.size or any(max(ends) >= size for size, *ends in sides):
        return None
    if window.output_shape(x.shape[1:3]) != node.output.shape[1:3] or not is_small(window, x):
        return None
    pool = replace(pool, window=window, padding=int(pad.value))
    return replace(node, op=pool, inputs=(x,))
