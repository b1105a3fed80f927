"""One chip's share of a transformer: some heads, some feed-forward columns, and some tokens.

Attention and the feed-forward layer each begin with a matrix that is split by its outputs, and end
with one that is split by its inputs. So each needs a single all-reduce, of its partial result.
"""

from collections import Counter
from dataclasses import replace

from systolica_hdl.errors import SystolicaError

from ...numerics.groups import GROUP
from ...runtime.mesh import Mesh
from .transformer import Block, Linear, Matrix, Transformer


def shard(network: Transformer, mesh: Mesh, chip: int) -> Transformer:
    """Heads need not divide by the chips. Two chips that share a head of the cache each keep it."""
    if mesh.size == 1:
        return network
    axes, size = mesh.axes(mesh.axis_names), network.head_size

    def share(count: int, what: str, unit: int = 1) -> range:
        """This chip's items, in whole units where there are enough of those."""
        if count < mesh.size:
            raise SystolicaError(f"{mesh.size} chips cannot share {count} {what}; use fewer chips")
        unit = unit if count >= unit * mesh.size else 1
        units = mesh.shard(-(-count // unit), axes, chip)
        return range(count)[units.start * unit : units.stop * unit]

    def by_outputs(layer: Linear, outputs: range) -> Linear:
        matrix, rows, bias = layer.part(outputs)
        return Linear(replace(matrix, window=(rows, range(matrix.depth))), range(len(rows)), bias)

    def by_inputs(layer: Linear, inputs: range) -> Linear:
        bias = None if chip else layer.bias  # it must count once
        return Linear(replace(layer.matrix, window=(layer.rows, inputs)), layer.rows, bias)

    def by_tokens(matrix: Matrix) -> Matrix:
        return replace(matrix, window=(share(matrix.rows, "tokens"), range(matrix.depth)))

    def block(whole: Block) -> Block:
        cached_by_head = [k for k, count in enumerate(whole.sharing) for _ in range(count)]
        heads = share(len(cached_by_head), "heads")
        cached = Counter(cached_by_head[heads.start : heads.stop])
        queries = range(heads.start * size, heads.stop * size)
        keys = range(min(cached) * size, (max(cached) + 1) * size)
        inner = share(len(whole.up.rows), "feed-forward columns", GROUP)
        return replace(
            whole,
            query=by_outputs(whole.query, queries),
            key=by_outputs(whole.key, keys),
            value=by_outputs(whole.value, keys),
            sharing=tuple(cached.values()),
            output=by_inputs(whole.output, queries),
            gate=whole.gate and by_outputs(whole.gate, inner),
            up=by_outputs(whole.up, inner),
            down=by_inputs(whole.down, inner),
        )

    head = by_tokens(network.head)
    embeddings = head if network.embeddings is network.head else by_tokens(network.embeddings)
    return replace(network, embeddings=embeddings, blocks=(*map(block, network.blocks),), head=head)
