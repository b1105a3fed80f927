"""Why no test can catch some mutants. None changes a result, or a cycle count."""

_FOR_THE_CLOCK = "The register only shortens a path: its input holds still for a whole instruction."
_IN_THE_GAP = "The mode still changes in the idle cycles between two instructions."

REASONS = {
    "boards/bridge.py: `byte.valid & listening` to `byte.valid | listening`": (
        "The extra writes go to the next free row, which the next byte overwrites."
    ),
    "links/delivery.py: `retries + 1` to `retries - 1`": (
        "Five bits reach 16 in 16 steps, whichever way they count."
    ),
    "matrix/setup.py: `delayed(m, op.depthwise, _STAGE_2_TO_OUTPUT, 'depthwise')` to "
    "`delayed(m, op.depthwise, _STAGE_2_TO_OUTPUT + 1, 'depthwise')`": _IN_THE_GAP,
    "matrix/setup.py: `delayed(m, op.floating & ~op.depthwise, BUFFER_READ_CYCLES, 'skips')` to "
    "`delayed(m, op.floating & ~op.depthwise, BUFFER_READ_CYCLES + 1, 'skips')`": _IN_THE_GAP,
    "matrix/weight_fifo.py: `delayed(m, tile.transposed, TILE_SHIFT_CYCLES, 'transposed')` to "
    "`delayed(m, tile.transposed, TILE_SHIFT_CYCLES + 1, 'transposed')`": (
        "A tile's direction is known a cycle before the tile can begin."
    ),
    "vector/fetch.py: `registered(m, one_hot_mux(((op.channels == c, c.block_bytes(lanes)) "
    "for c in Channels)))` to "
    "`one_hot_mux(((op.channels == c, c.block_bytes(lanes)) for c in Channels))`": _FOR_THE_CLOCK,
    "vector/lane.py: `with_offset < low` to `with_offset <= low`": (
        "Where the two are equal, either will do."
    ),
    "vector/writeback.py: `registered(m, Mux(to_buffer, self.vectors.element, Element.INT32))` to "
    "`Mux(to_buffer, self.vectors.element, Element.INT32)`": _FOR_THE_CLOCK,
}
