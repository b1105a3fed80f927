"""Packing output registers into an ECP5's multiplier blocks; Yosys leaves them in the fabric.

The FPGA's multipliers lie in two rows, so one is often far from the logic of its array cell. With
the register inside the block, the route there and the route back each get a whole cycle.
"""

from collections import defaultdict
from typing import Any

_PLAIN = {"CEMUX": "1 ", "CLKMUX": "CLK", "LSRMUX": "LSR", "REGSET": "RESET"}


def _is_plain_register(cell: dict[str, Any]) -> bool:
    """Whether a flip-flop has no enable or reset, pins that neighbouring multipliers share."""
    is_plain = cell["type"] == "TRELLIS_FF" and _PLAIN.items() <= cell["parameters"].items()
    return is_plain and cell["connections"]["LSR"] == ["0"]


def absorb_registers(module: dict[str, Any]) -> None:
    """Pack each register that is a multiplier's only reader, in one module of a Yosys netlist."""
    cells, readers = module["cells"], defaultdict(list)
    for name, cell in cells.items():
        for port, bits in cell["connections"].items():
            for bit in bits if cell["port_directions"][port] == "input" else ():
                readers[bit].append((name, port))
    outputs = {bit for port in module["ports"].values() for bit in port["bits"]}
    for block in [cell for cell in cells.values() if cell["type"] == "MULT18X18D"]:
        pins = block["connections"]
        product = {pin: bit for pin, (bit,) in pins.items() if pin.startswith("P")}
        uses = [(pin, name, port) for pin, bit in product.items() for name, port in readers[bit]]
        registers = {pin: name for pin, name, port in uses if port == "DI"}
        if len(registers) < len(uses) or outputs.intersection(product.values()):
            continue
        if not all(_is_plain_register(cells[name]) for name in registers.values()):
            continue
        for pin, name in registers.items():
            register = cells.pop(name)["connections"]
            pins |= {pin: register["Q"], "CLK0": register["CLK"], "CE0": ["1"], "RST0": ["0"]}
            block["port_directions"] |= dict.fromkeys(("CLK0", "CE0", "RST0"), "input")
            block["parameters"]["REG_OUTPUT_CLK"] = "CLK0"
