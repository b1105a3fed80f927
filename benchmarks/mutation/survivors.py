"""Why no test can catch some mutants. None changes a result, or a cycle count."""

_FOR_THE_CLOCK = "The register only shortens a path: its input holds still for a whole instruction."

REASONS = {
    "vector/interlock.py: `target.address.as_signed()` to `target.address.as_unsigned()`": (
        "Only a result that is about to fault has a negative address."
    ),
    "boards/framing.py: `registered(m, byte.matches(FLAG, ESCAPE))` to "
    "`byte.matches(FLAG, ESCAPE)`": "The byte holds still for a cycle before this is used.",
    "vector/fetch.py: `registered(m, Mux(to_buffer, size_code(result.element), WORD))` to "
    "`Mux(to_buffer, size_code(result.element), WORD)`": _FOR_THE_CLOCK,
    "vector/interlock.py: `first < lowest` to `first <= lowest`": (
        "Where the two are equal, either will do."
    ),
    "matrix/setup.py: `op.floating & ~op.depthwise` to `~op.depthwise`": (
        "Padding is zero, so an integer cell adds nothing, whether or not it skips it."
    ),
    "links/engines.py: "
    "`registered(m, (op.address < 0) | (op.address + op.size >= config.buffer_bytes))` to "
    "`(op.address < 0) | (op.address + op.size >= config.buffer_bytes)`": _FOR_THE_CLOCK,
}
