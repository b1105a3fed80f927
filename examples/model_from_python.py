"""Compile a model, run it on the RTL, and see where the cycles went.

python examples/model_from_python.py [golden | amaranth | verilator]
"""

import sys

import systolica

backend = sys.argv[1] if len(sys.argv) > 1 else None
images, labels = systolica.held_out_digits()

# The path of a .tflite file would do as well as this graph.
config = systolica.load_config("tiny", memory_latency_cycles=16)
program = systolica.compile(systolica.digits_graph(), config, taps=["hidden"])
result = systolica.run(program, images[:4], backend=backend)

print("back end:", result.backend)
print("read:", result.output.argmax(axis=1))
print("true:", labels[:4])
print("hidden layer:", result.taps["hidden"].shape)
for layer in result.layers:
    print(f"{layer.name}: {layer.macs} MACs, {layer.cycles} cycles, waits {layer.waits}")
