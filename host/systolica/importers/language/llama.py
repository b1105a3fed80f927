"""The Llama family: RMS normalization, rotary positions, grouped queries and SwiGLU."""

import math

import numpy as np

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


def read_llama(checkpoint: Checkpoint) -> Transformer:
    setting = checkpoint.setting
    width, inner = setting("hidden_size", int), setting("intermediate_size", int)
    heads = setting("num_attention_heads", int)
    cached_heads = setting("num_key_value_heads", int, heads)
    head_size = setting("head_dim", int, width // heads)
    if heads % cached_heads or head_size % 2 or not head_size:
        raise checkpoint.refusal(f"{heads} heads of size {head_size} that share {cached_heads}")
    function, frequencies = (
        activation(checkpoint, "hidden_act", "silu"),
        _rotary(checkpoint, head_size),
    )

    def norm(name: str) -> Norm:
        gain = vector(checkpoint, f"model.{name}.weight", width)
        return Norm(gain, setting("rms_norm_eps", float, 1e-6))

    def block(layer: str) -> Block:
        def linear(name: str, *shape: int) -> Linear:
            has_bias = setting("mlp_bias" if "mlp" in name else "attention_bias", bool, False)
            outputs, depth = shape
            path = f"model.{layer}.{name}_proj"
            return Linear.read(checkpoint, path, (outputs, depth), has_bias=has_bias)

        return Block(
            attention_norm=norm(f"{layer}.input_layernorm"),
            query=linear("self_attn.q", heads * head_size, width),
            key=linear("self_attn.k", cached_heads * head_size, width),
            value=linear("self_attn.v", cached_heads * head_size, width),
            sharing=(heads // cached_heads,) * cached_heads,
            score_scale=1 / math.sqrt(head_size),
            output=linear("self_attn.o", width, heads * head_size),
            feed_forward_norm=norm(f"{layer}.post_attention_layernorm"),
            gate=linear("mlp.gate", inner, width),
            up=linear("mlp.up", inner, width),
            down=linear("mlp.down", width, inner),
        )

    embeddings = Matrix(checkpoint, "model.embed_tokens.weight", setting("vocab_size", int), width)
    return Transformer(
        embeddings=embeddings,
        frequencies=frequencies,
        blocks=tuple(block(f"layers.{k}") for k in range(setting("num_hidden_layers", int))),
        head_size=head_size,
        activation=function,
        final_norm=norm("norm"),
        head=output_matrix(checkpoint, embeddings, tied_by_default=False),
        longest_context=setting("max_position_embeddings", int, 2048),
    )


def _rotary(checkpoint: Checkpoint, head_size: int) -> np.ndarray:
    """The frequencies, with any scaling that stretches them over a longer context."""
    setting = checkpoint.setting
    rope = setting("rope_scaling", dict, {}) or setting("rope_parameters", dict, {})
    base = setting("rope_theta", float, setting("rope_theta", float, 10_000.0), within=rope)
    if checkpoint.config.get("rope_interleaved"):
        raise checkpoint.refusal("interleaved rotary positions")
    frequencies = base ** -(np.arange(0, head_size, 2) / head_size)
    match kind := rope.get("rope_type") or rope.get("type") or "default":
        case "default" | "dynamic":  # which only differs beyond the longest context
            return frequencies
        case "linear":
            return frequencies / setting("factor", float, within=rope)
        case "llama3":
            # Slow rotations are stretched, fast ones are kept, and those between are blended.
            keys = ("factor", "low_freq_factor", "high_freq_factor")
            factor, low, high = (setting(key, float, within=rope) for key in keys)
            trained = setting("original_max_position_embeddings", int, within=rope)
            kept = np.interp(frequencies * trained / math.tau, (low, high), (0, 1))
            return frequencies * (kept + (1 - kept) / factor)
    raise checkpoint.refusal(f"rotary positions of type {kind!r}")
