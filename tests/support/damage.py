"""Damaged files of every format that we read, and what a user would then do with each."""

import json
import re
import zlib
from functools import cache

import numpy as np
import onnx

import systolica
from systolica.importers.tflite import import_tflite
from systolica.runtime.program_file import _HEADER as HEADER
from systolica.runtime.program_file import program_bytes
from systolica.runtime.tensors import example_inputs
from tests.support import onnx_networks, random_networks
from tests.support.needs import ROOT
from tests.support.onnx_runtime import quantized
from tests.support.random_operators import KINDS
from tests.support.transformer import transformer

ODD = [0, -1, 1, 2, 3, 5, -7, 1 << 20, 1 << 40]
ODD_WORDS = [
    *map(str, ODD),
    *["", "nan", "inf", "1e400", "1.5", "0x", "9" * 5000, "true", '"', "=", ",", "\0", "é", "٣"],
]
ASSEMBLY = (ROOT / "examples" / "dense_layer.s").read_text(encoding="utf-8")
CONFIG = 'preset = "tiny"\narray_size = 8\nbuffer_bytes = 8192\nlinks = true\nclock_mhz = 12.5\n'
TABLES = [
    "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, "
    "Strides,\nstem, 18, 12, 3, 5, 3, 20, 2,\nConv_DP, 10, 10, 3, 3, 12, 1, 1,\n",
    "Layer,M,N,K,\nfc,7,20,33,\nout,1,4,20,\n",
]


def pick(items, rng):
    return items[rng.integers(len(items))]


def with_odd_words(content, rng):
    """Binary data with a few bytes or 32-bit words changed, and now and then cut short."""
    words = np.frombuffer(content + bytes(-len(content) % 4), np.int32).copy()
    for at in rng.integers(len(words), size=rng.integers(1, 4)):
        if rng.random() < 0.5:
            words.view(np.uint8)[4 * at + rng.integers(4)] = rng.integers(256)
        else:
            words[at] = rng.choice([0, 1, 2, -1, -2, 1 << 20, 2**31 - 1, -(2**31), 0x7FC00000])
    return words.tobytes()[: len(content) if rng.random() < 0.95 else rng.integers(len(content))]


def with_odd_tokens(text, rng):
    tokens = re.findall(r"[\w.]+|\s+|.", re.sub("#.*", "", text))
    words = [at for at, token in enumerate(tokens) if not token.isspace()]
    numbers = [at for at in words if tokens[at].isdigit()]
    for _ in range(rng.integers(1, 3)):
        at = pick(pick([words, numbers], rng), rng)
        tokens[at] = pick(pick([ODD_WORDS, tokens], rng), rng)
    return "".join(tokens).encode()


def with_an_odd_value(tree, rng):
    """JSON with one value, at any depth, changed."""
    if not (tree and isinstance(tree, dict | list)) or rng.random() < 0.05:
        return pick([*ODD, 1 << 70, 0.5, float("nan"), None, True, "", "int8", [], {}, [0]], rng)
    key = pick(list(tree) if isinstance(tree, dict) else range(len(tree)), rng)
    tree[key] = with_an_odd_value(tree[key], rng)
    return tree


def with_an_odd_field(content, rng):
    model = onnx.load_model_from_string(content)
    graph, odd = model.graph, pick(ODD, rng)
    node, tensor = pick(graph.node, rng), pick(graph.initializer, rng)
    match rng.integers(6):
        case 0 if node.attribute:
            (attribute := pick(node.attribute, rng)).i = odd
            if attribute.ints:
                attribute.ints[rng.integers(len(attribute.ints))] = odd
        case 1 if node.input:
            names = ["", tensor.name, pick(graph.node, rng).output[0]]
            node.input[rng.integers(len(node.input))] = pick(names, rng)
        case 2:
            node.op_type = pick(graph.node, rng).op_type
        case 3 if node.input:
            del node.input[rng.integers(len(node.input)) :]
        case 4:
            pick(graph.input[0].type.tensor_type.shape.dim, rng).dim_value = odd
        case _:
            value = onnx.numpy_helper.to_array(tensor)
            fill = pick([odd, np.nan, np.inf, 1e-40], rng) if value.dtype.kind == "f" else odd
            shape = pick([value.shape, value.shape, (), (0,), (2, 2)], rng)
            with np.errstate(invalid="ignore"):
                dtype = pick([value.dtype] * 3 + [np.float32, np.int8], rng)
                value = np.full(shape, fill).astype(dtype)
            tensor.CopyFrom(onnx.numpy_helper.from_array(value, tensor.name))
    return model.SerializeToString()


@cache
def tflite_models():
    networks = [random_networks.single_operator(kind, 1, size=3) for kind in KINDS]
    networks += [random_networks.random_network(seed, layers=3, size=3) for seed in range(5)]
    return [each.model.to_bytes() for each in (*networks, random_networks.stateful_network())]


@cache
def onnx_models():
    """Quantized ones in both forms, and float ones."""
    models = []
    for seed in range(4):
        net, y = onnx_networks.random_network(seed, onnx_networks.EXACT + onnx_networks.INEXACT)
        form = ("QDQ", "QOperator")[seed % 2]
        models += [net.model(y), quantized(net.model(y), {"x": net.samples()}, form=form)]
    for fused in False, True:
        models.append(model := transformer(fused=fused, layers=1))
        for value in model.graph.input:
            value.type.tensor_type.shape.dim[1].dim_value = 4
    return [model.SerializeToString() for model in models]


@cache
def programs():
    graph = import_tflite(tflite_models()[-1])
    return [systolica.assemble(ASSEMBLY), systolica.compile(graph, "tiny")]


def with_checksum(content):
    """A `.tpu` file that was edited in place, with its checksum right again."""
    magic, version, _, *sizes = HEADER.unpack_from(content)
    body = content[HEADER.size :]
    return HEADER.pack(magic, version, zlib.crc32(body), *sizes) + body


def with_odd_parts(content, rng):
    """A damaged `.tpu` file. Its checksum is right, or nothing more would be read."""
    magic, version, _, text_bytes, code_bytes, _ = HEADER.unpack_from(content)
    body = content[HEADER.size :]
    parts = [body[:text_bytes], body[text_bytes:][:code_bytes], body[text_bytes + code_bytes :]]
    if rng.random() < 0.7:
        parts[0] = json.dumps(with_an_odd_value(json.loads(parts[0]), rng)).encode()
    else:
        parts[1] = with_odd_words(parts[1], rng)
    body = b"".join(parts)
    return HEADER.pack(magic, version, zlib.crc32(body), *map(len, parts)) + body


def damaged_program(rng):
    return with_odd_parts(program_bytes(pick(programs(), rng)), rng)


def damaged_assembly(rng):
    return with_odd_tokens(pick([ASSEMBLY, systolica.disassemble(programs()[1])], rng), rng)


def damaged_onnx(rng):
    return pick([with_an_odd_field] * 2 + [with_odd_words], rng)(pick(onnx_models(), rng), rng)


def run_and_estimate(model, config=None):
    program = systolica.compile(model, config)
    systolica.disassemble(program)
    systolica.estimate(program).stats()
    if program.image.input_bytes < 1 << 16:
        zeros = [np.zeros(each.shape, each.dtype) for each in example_inputs(program)]
        systolica.run(program, zeros, backend="golden")


def multiply(config):
    systolica.matmul(*np.ones((2, 3, 3), np.int8), config, backend="golden")


FORMATS = {
    "s": (damaged_assembly, run_and_estimate),
    "tpu": (damaged_program, run_and_estimate),
    "toml": (lambda rng: with_odd_tokens(CONFIG, rng), multiply),
    "csv": (lambda rng: with_odd_tokens(pick(TABLES, rng), rng), systolica.estimate),
    "tflite": (lambda rng: with_odd_words(pick(tflite_models(), rng), rng), run_and_estimate),
    "onnx": (damaged_onnx, lambda path: run_and_estimate(path, "v5e-mini")),
}


def is_refused(suffix, seed, folder, formats=FORMATS):
    """Whether a damaged file gets a message. If not, it works; anything else is raised."""
    damaged, use = formats[suffix]
    (path := folder / f"{seed}.{suffix}").write_bytes(damaged(np.random.default_rng(seed)))
    try:
        use(path)
    except systolica.SystolicaError:
        return True
    return False
