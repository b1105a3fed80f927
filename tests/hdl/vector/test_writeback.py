import pytest

from systolica_hdl.isa import Element, latency
from systolica_hdl.vector.writeback import Writeback
from tests.support.bench import SMALL, Bench
from tests.support.neighbours import buffer_writes


@pytest.mark.parametrize(("element", "beats"), [(Element.INT8, 1), (Element.INT32, 2)])
@pytest.mark.parametrize("overlap", [False, True])
def test_a_result_takes_a_cycle_for_each_beat(element, beats, overlap):
    block = Writeback(SMALL.updated({"vector_overlap": overlap}))
    buffer = bytearray(SMALL.buffer_bytes)
    bench, size = Bench(block), 3 * element.bytes
    vector = {"to_buffer": 1, "last_lane": 2, "size": element.bytes.bit_length() - 1}
    targets = [vector | {"address": k * size, "final": k == 9} for k in range(10)]
    bench.send(block.target, targets)
    results = bench.send(block.results, [[-k, k, 100, -1] for k in range(10)], start=3)
    writes, done = buffer_writes(bench, block.buffer, buffer), bench.pulses(block.done)
    bench.run(40)
    lanes = [lane for k in range(10) for lane in (-k, k, 100)]
    expected = b"".join(lane.to_bytes(element.bytes, "little", signed=True) for lane in lanes)
    assert buffer == expected.ljust(len(buffer), b"\0")
    assert writes.cycles == [
        results.cycles[0] + latency.WRITEBACK_CYCLES - overlap + k for k in range(10 * beats)
    ]
    assert done.cycles == [writes.cycles[-1] + 1]
