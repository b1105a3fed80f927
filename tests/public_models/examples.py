"""Inputs for the public models, and the outputs that their own runtimes give."""

import importlib.util

import numpy as np
from PIL import Image

import systolica

PHOTOS = ("photos/cat.bmp", "photos/parrot.jpg", "photos/squat.bmp")
ARENA_BYTES = 1 << 24


def noise(shape, low, high):
    return np.random.default_rng(0).integers(low, high, shape, np.int8, endpoint=True)


def photos(folder, size):
    """Each photo as a square of RGB bytes, and then each one's mirror image."""
    squares = [Image.open(folder / name).convert("RGB").resize((size, size)) for name in PHOTOS]
    return np.concatenate([squares, np.flip(squares, axis=2)])


def digits():
    """The demo's digits 0 to 9 as MNIST frames its own: 20×20 bytes in the middle of 28×28."""
    images, labels = systolica.held_out_digits()
    small = (images[list(labels).index(digit)].reshape(8, 8) / 16 * 255 for digit in range(10))
    large = [Image.fromarray(image.astype(np.uint8)).resize((20, 20)) for image in small]
    return np.pad(large, [(0, 0), (4, 4), (4, 4)])


def signed(pixels):
    return (pixels.astype(np.int16) - 128).astype(np.int8)


INPUTS = {
    # Each range of noise is one in which few outputs saturate, since those hide errors.
    "anomaly.tflite": lambda _: noise((8, 640), -76, 94),
    "kws.tflite": lambda _: noise((6, 49, 10, 1), 78, 88),
    "wakeword.tflite": lambda _: noise((9, 30, 1, 40), 0, 60),
    "dtln.tflite": lambda _: noise((6, 1, 257), -128, -46),
    "sine.tflite": lambda _: np.arange(-128, 128, 8).astype(np.int8)[:, None],
    "resnet8.tflite": lambda folder: signed(photos(folder, 32)),
    "vww.tflite": lambda folder: signed(photos(folder, 96)),
    "mobilenet_v2.tflite": lambda folder: photos(folder, 224)[:2],
    "mnist_lstm.tflite": lambda _: signed(digits()),
    "mnist_int8.onnx": lambda _: digits()[:, None].astype(np.float32),
    "mnist_float.onnx": lambda _: digits()[:, None].astype(np.float32) / 255,
}
"""Each makes a model's examples, along the first axis, given the folder of downloads."""


def has_runtime(model):
    return model.suffix == ".onnx" or importlib.util.find_spec("tflite_micro") is not None


def expected_outputs(model, inputs):
    run = _run_onnxruntime if model.suffix == ".onnx" else _run_tflite_micro
    return np.concatenate([run(model, example[None]) for example in inputs])


def _run_onnxruntime(model, x):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Without VNNI, the default kernels for x86 saturate sums of two products at 16 bits.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def _run_tflite_micro(model, x):
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(model.read_bytes(), arena_size=ARENA_BYTES)
    interpreter.set_input(x, 0)
    interpreter.invoke()
    return interpreter.get_output(0).copy()
