"""GPT-2's family: layer normalization, learned positions, and biases everywhere."""

import math

from .checkpoint import Checkpoint
from .transformer import (
    Block,
    Linear,
    Matrix,
    Norm,
    Transformer,
    activation,
    output_matrix,
    vector,
)


def read_gpt2(checkpoint: Checkpoint) -> Transformer:
    setting = checkpoint.setting
    width, heads = setting("n_embd", int, 768), setting("n_head", int, 12)
    inner, longest = setting("n_inner", int, 4 * width), setting("n_positions", int, 1024)
    if width % heads:
        raise checkpoint.refusal(f"{heads} heads in a width of {width}")
    function = activation(checkpoint, "activation_function", "gelu_new")
    prefix = "transformer." if checkpoint.has("transformer.wte.weight") else ""

    def norm(name: str) -> Norm:
        gain, bias = (vector(checkpoint, f"{prefix}{name}.{t}", width) for t in ("weight", "bias"))
        return Norm(gain, setting("layer_norm_epsilon", float, 1e-5), bias)

    def block(index: int) -> Block:
        def linear(name: str, outputs: int, depth: int) -> Linear:
            path = f"{prefix}h.{index}.{name}"
            return Linear.read(checkpoint, path, (outputs, depth), has_bias=True, transposed=True)

        joined = linear("attn.c_attn", 3 * width, width)
        query, key, value = (joined.part(range(k * width, (k + 1) * width)) for k in range(3))
        scale = math.sqrt(heads / width) if setting("scale_attn_weights", bool, True) else 1.0
        if setting("scale_attn_by_inverse_layer_idx", bool, False):
            scale /= index + 1
        return Block(
            attention_norm=norm(f"h.{index}.ln_1"),
            query=query,
            key=key,
            value=value,
            sharing=(1,) * heads,
            score_scale=scale,
            output=linear("attn.c_proj", width, width),
            feed_forward_norm=norm(f"h.{index}.ln_2"),
            up=linear("mlp.c_fc", inner, width),
            down=linear("mlp.c_proj", width, inner),
        )

    embeddings = Matrix(checkpoint, f"{prefix}wte.weight", setting("vocab_size", int, 50257), width)
    return Transformer(
        embeddings=embeddings,
        learned_positions=Matrix(checkpoint, f"{prefix}wpe.weight", longest, width),
        blocks=tuple(map(block, range(setting("n_layer", int, 12)))),
        head_size=width // heads,
        activation=function,
        final_norm=norm("ln_f"),
        head=output_matrix(checkpoint, embeddings, tied_by_default=True),
        longest_context=longest,
    )
