"""Small checkpoints with random weights, and a decoder in numpy that shares no code with ours."""

import json

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import systolica

VOCABULARY, END = 260, 257
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}:{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant:{% endif %}"
)
TOKENS = np.random.default_rng(0).integers(0, 256, 140).tolist()
TOLERANCE = {"int8": 0.05, "int4": 0.05, "bf16": 0.015}
"""Of the logits' mean relative error, against the same rounded weights."""
LLAMA = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": 200,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
    "tie_word_embeddings": True,
}
GPT2 = {"model_type": "gpt2", "n_embd": 48, "n_head": 3, "n_layer": 2, "n_positions": 100}


def _llama_shapes(c):
    width, inner = c["hidden_size"], c["intermediate_size"]
    size = c.get("head_dim", width // c["num_attention_heads"])
    queries, keys = size * c["num_attention_heads"], size * c["num_key_value_heads"]
    layer = {"input_layernorm.weight": (width,), "post_attention_layernorm.weight": (width,)}
    attention = {
        "q": (queries, width),
        "k": (keys, width),
        "v": (keys, width),
        "o": (width, queries),
    }
    mlp = {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
    for part, key, shapes in ("self_attn", "attention_bias", attention), ("mlp", "mlp_bias", mlp):
        for name, shape in shapes.items():
            layer[f"{part}.{name}_proj.weight"] = shape
            layer |= {f"{part}.{name}_proj.bias": shape[:1]} if c.get(key) else {}
    shapes = {"model.embed_tokens.weight": (c["vocab_size"], width), "model.norm.weight": (width,)}
    shapes |= {} if c["tie_word_embeddings"] else {"lm_head.weight": (c["vocab_size"], width)}
    layers = range(c["num_hidden_layers"])
    return shapes | {f"model.layers.{k}.{name}": s for k in layers for name, s in layer.items()}


def _gpt2_shapes(c):
    width = c["n_embd"]
    layer = {"ln_1": (width,), "ln_2": (width,), "attn.c_attn": (width, 3 * width)}
    layer |= {"attn.c_proj": (width, width), "mlp.c_fc": (width, 4 * width)}
    layer |= {"mlp.c_proj": (4 * width, width)}
    named = {f"h.{k}.{name}": s for k in range(c["n_layer"]) for name, s in layer.items()}
    shapes = {"wte.weight": (c["vocab_size"], width), "wpe.weight": (c["n_positions"], width)}
    for name, shape in (named | {"ln_f": (width,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return shapes


def byte_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: k for k, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    return tokenizer


def write_checkpoint(folder, family=LLAMA, *, seed=0, template=None, **changes):
    """Returns the config and the weights."""
    config = {"vocab_size": VOCABULARY, "bos_token_id": 256, "eos_token_id": END} | family | changes
    rng, weights = np.random.default_rng(seed), {}
    for name, shape in (_gpt2_shapes if "n_embd" in config else _llama_shapes)(config).items():
        is_gain = len(shape) == 1 and name.endswith("weight")
        spread = 0.2 if len(shape) == 1 else 1.2 / np.sqrt(min(shape))
        weights[name] = rng.normal(float(is_gain), spread, shape).astype(ml_dtypes.bfloat16)
    if "ln_f.weight" in weights:
        weights["ln_f.weight"][5] = 5  # an outlier, as GPT-2 has
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    if template:
        settings = {"chat_template": template, "eos_token": {"content": "</s>"}}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return config, {name: values.astype(np.float64) for name, values in weights.items()}


def _attend(q, k, v):
    """Each is (position, head, channel)."""
    mixed = np.zeros_like(q)
    for t, head in np.ndindex(q.shape[:2]):
        shared = head * k.shape[1] // q.shape[1]
        scores = k[: t + 1, shared] @ q[t, head] / np.sqrt(q.shape[2])
        weights = np.exp(scores - scores.max())
        mixed[t, head] = weights @ v[: t + 1, shared] / weights.sum()
    return mixed.reshape(len(q), -1)


def _llama(c, w, tokens):
    size = c.get("head_dim", c["hidden_size"] // c["num_attention_heads"])
    places = np.arange(len(tokens)) / (c.get("rope_scaling") or {}).get("factor", 1)
    turns = np.exp(1j * np.outer(places, c["rope_theta"] ** -np.linspace(0, 1, size // 2, False)))

    def norm(x, name):
        return (
            x * w[f"{name}.weight"] / np.sqrt(np.mean(x**2, 1, keepdims=True) + c["rms_norm_eps"])
        )

    def linear(x, name):
        return x @ w[f"{name}_proj.weight"].T + w.get(f"{name}_proj.bias", 0)

    def turned(x):
        points = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * turns[:, None]
        return np.concatenate([points.real, points.imag], -1)

    x = w["model.embed_tokens.weight"][tokens]
    for layer in (f"model.layers.{k}" for k in range(c["num_hidden_layers"])):
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (linear(h, f"{layer}.self_attn.{n}").reshape(len(x), -1, size) for n in "qkv")
        x = x + linear(_attend(turned(q), turned(k), v), f"{layer}.self_attn.o")
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = linear(h, f"{layer}.mlp.gate"), linear(h, f"{layer}.mlp.up")
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down")
    return norm(x, "model.norm") @ w.get("lm_head.weight", w["model.embed_tokens.weight"]).T


def _gpt2(c, w, tokens):
    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][tokens] + w["wpe.weight"][: len(tokens)]
    for layer in (f"h.{k}" for k in range(c["n_layer"])):
        qkv = linear(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
        mixed = _attend(*qkv.reshape(len(x), 3, c["n_head"], -1).swapaxes(0, 1))
        x = x + linear(mixed, f"{layer}.attn.c_proj")
        h = linear(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
        h = h / (1 + np.exp(-2 * np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
        x = x + linear(h, f"{layer}.mlp.c_proj")
    return norm(x, "ln_f") @ w["wte.weight"].T


def reference_logits(config, weights, tokens):
    """The logits after each token, in float64."""
    return (_gpt2 if "n_embd" in config else _llama)(config, weights, list(tokens))


def relative_errors(found, expected):
    """Of each position's logits."""
    return np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)


def reference(folder, family, weights):
    """Writes a checkpoint, and gives the function from tokens to its logits."""
    config, values = write_checkpoint(folder, family)
    values |= systolica.rounded_weights(folder, weights)
    return lambda tokens: reference_logits(config, values, tokens)


def assert_likeliest(expected, prompt, answer, tolerance):
    """Each token of the answer is the reference's own choice, or as good as that."""
    logits = expected([*prompt, *answer])[len(prompt) - 1 : -1]
    chosen = logits[np.arange(len(answer)), answer]
    assert (logits.max(1) - chosen <= 4 * tolerance * logits.std(1)).all()
