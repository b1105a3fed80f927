"""A digest of each public model's program, with its estimated cycles and its time to compile.

Run it before and after a change to the compiler: a move or a rename must change no digest.
"""

import hashlib
import time

import systolica
from tests.support.needs import MODELS

PRESETS = {"mnist_float.onnx": ["v5e-mini"]}


def main() -> None:
    print("| Model | Preset | Digest | Estimated cycles | CPU seconds to compile |")
    print("|---|---|---|--:|--:|")
    for path in sorted([*MODELS.glob("*.tflite"), *MODELS.glob("*.onnx")]):
        for preset in PRESETS.get(path.name, ["edge-64", "edge-256"]):
            start = time.process_time()
            program = systolica.compile(path, preset)
            seconds = time.process_time() - start
            digest = hashlib.sha256(program.image.code + program.image.constants).hexdigest()[:12]
            cycles = systolica.estimate(program).cycles
            print(f"| {path.stem} | {preset} | {digest} | {cycles:,} | {seconds:.2f} |", flush=True)


if __name__ == "__main__":
    main()
