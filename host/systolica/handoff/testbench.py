"""A self-checking Verilog testbench, with the golden model's results as its vectors."""

import numpy as np

from systolica_hdl.chip import chip_ports
from systolica_hdl.export import TOP
from systolica_hdl.isa import Segment
from systolica_sim.driver import lay_out
from systolica_sim.golden import Golden
from systolica_sim.rtl.memory import RATE_UNITS, port_timings
from systolica_sim.rtl.simulated import ACTIVITY_MASK

from ..runtime.program import Program
from ..runtime.tensors import Examples, Inputs, require_unbatched_state, reset_states
from .firmware import size_of, state_fills
from .rendering import hex_lines, render

BENCH = "systolica_tb"


def testbench_files(
    program: Program, inputs: Inputs | None = None, *, carry_state: bool = False, top: str = TOP
) -> dict[str, str]:
    """`systolica_tb.v` and its vectors, for each example in `inputs` or for a random one.

    Each example starts from a reset state, or with `carry_state` from the one before.
    """
    require_unbatched_state(program, carry_state)
    config, image = program.target, program.image
    if inputs is None:
        given = [np.random.default_rng(0).bytes(image.input_bytes)]
    else:
        examples = Examples.of(program, inputs)
        given = [examples.input_segment(k) for k in range(examples.runs)]
    golden, expected = Golden(config), list[bytes]()
    golden.load(image)
    for segment in given:
        if not (carry_state and expected):
            reset_states(program, golden)
        golden.write(Segment.INPUT, segment)
        golden.run()
        expected.append(golden.read(Segment.OUTPUT))

    windows, end = lay_out(image, config)
    vectors = {
        "code": [image.code],
        "constants": [image.constants],
        "input": given,
        "expected": expected,
    }
    files = {
        f"systolica_tb_{name}.hex": "".join(f"{line}\n" for p in parts for line in hex_lines(p))
        for name, parts in vectors.items()
    }
    bench = render(
        "systolica_tb.v",
        config=config,
        top=top,
        ports=chip_ports(config),
        timings=port_timings(config, None),
        rate_units=RATE_UNITS,
        signs_of_life=ACTIVITY_MASK,
        windows=windows,
        memory_bytes=end,
        examples=len(given),
        carry_state=carry_state,
        states=state_fills(program),
        outputs=[(b, size_of(b)) for b in (*program.outputs, *program.taps)],
    )
    return {"systolica_tb.v": bench, **files}
