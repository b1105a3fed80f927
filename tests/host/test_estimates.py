import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import systolica
from systolica import SystolicaError
from systolica.cli import main
from systolica.importers.table import import_table
from systolica_sim import checker

HEADER = (
    "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, "
    "Strides,"
)
CONVS = f"""{HEADER}
stem, 18, 12, 3, 5, 3, 20, 2,
Conv_DP, 10, 10, 3, 3, 12, 1, 1,
skip, 8, 8, 1, 1, 6, 10, 2,
"""
# Output sizes are ceil((size - filter + stride) / stride), as in SCALE-Sim.
LAYERS = [
    ("stem", (1, 9, 5, 20), 9 * 5 * 20 * 3 * 5 * 3),
    ("Conv_DP", (1, 8, 8, 12), 8 * 8 * 12 * 3 * 3),
    ("skip", (1, 5, 5, 10), 5 * 5 * 10 * 6),
]
GEMM = "Layer,M,N,K,\nfc,7,20,33,\n"


@pytest.fixture
def table(tmp_path):
    def write(text):
        (path := tmp_path / "layers.csv").write_bytes(text.encode())
        return path

    return write


def layers(path, **options):
    return [(x.name, x.shape, x.macs) for x in systolica.estimate(path, **options).layers]


@pytest.mark.parametrize(
    "text",
    [
        CONVS,
        "\ufeff" + CONVS.replace("\n", "\r\n"),
        CONVS.replace(",\n", "\n").replace(", ", ";"),
        CONVS.replace(", ", "\t").replace(",", ""),
        "My network,,\n\n" + CONVS.replace("skip", ",,,\nBlock 2,\n# a, b\nskip"),
        CONVS.replace(" 12,", " 12.0,").replace("1, 1,\n", "1, 1,#dw\n"),
        CONVS.replace("Strides,", "Strides,,Eh").replace("2,\n", "2,,110\n"),
        CONVS.replace("IFMAP Height", "IFMAP Width"),
        CONVS.partition("\n")[2],
        "\n".join(",".join(line.split(",")[::-1]) for line in CONVS.splitlines()),
    ],
)
def test_a_table_reads_alike_however_it_was_saved(table, text):
    assert layers(table(text)) == LAYERS


def test_products_optional_columns_and_repeated_names(table):
    path = table("Layer,M,N,K,Sparsity,Batch Size\nfc,7,20,33,2:4,\nfc,7,20,33,1:1,3\n")
    assert layers(path, batch=2) == [("fc", (14, 20), 9240), ("fc (line 3)", (42, 20), 27720)]
    assert list(import_table(path).layers.values()) == ["GEMM (2:4 as dense)", "GEMM"]
    path = table(f"{HEADER} Stride width\nc, 9, 9, 3, 3, 2, 4, 1, 3\nDP, 4, 4, 3, 3, 5, 2, 1,")
    assert layers(path) == [("c", (1, 7, 3, 4), 1512), ("DP", (1, 2, 2, 10), 360)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GEMM + "b,1.000,2,3,", "line 3: M is '1.000'"),
        (GEMM + "b,4,608,2,3,", "line 3: '3' stands in a column with no heading"),
        (GEMM + "b,1,0,3,", "line 3: N is '0'"),
        (GEMM + "b,1,2", "line 3: K is missing"),
        (GEMM + "Total,7,20,33", "line 3: 'Total' may be a sum"),
        (GEMM + "b,1,999999,999999", "line 3: the weights of 'b' would take"),
        ("Layer,K,M,Cols\nb,1,2,3", "line 2: the header above has no column for N"),
        (CONVS + "DP2, 9, 9, 3, 3, 8, 8, 1,", "line 5: DP in 'DP2'"),
        (CONVS + "c, 2, 9, 3, 3, 8, 8, 1,", "line 5: the 3x3 filter is larger"),
        (HEADER, "has no layers"),
    ],
)
def test_a_doubtful_table_gets_a_message(table, text, message):
    with pytest.raises(SystolicaError, match=message):
        import_table(table(text))


@pytest.mark.parametrize("config", ["tiny", "edge-64"])
def test_a_tables_zero_weights_take_the_cycles_of_real_ones(table, config):
    graph = import_table(table(f"{CONVS}a, 12, 12, 1, 1, 24, 32, 1,\nb, 12, 12, 1, 1, 24, 32, 1,"))
    rng = np.random.default_rng(0)

    def with_real_weights(node):
        x, weights, *bias = node.inputs
        real = replace(weights, data=rng.integers(-128, 128, weights.shape, "i1"))
        return replace(node, inputs=(x, real, *bias))

    nodes = map(with_real_weights, graph.nodes)
    zeros, real = (systolica.estimate(g, config) for g in (graph, replace(graph, nodes=(*nodes,))))
    assert [x.moved_bytes for x in zeros.layers] == [x.moved_bytes for x in real.layers]
    assert zeros.cycles == pytest.approx(real.cycles, rel=0.002)
    assert not checker.check(zeros.program.image, zeros.program.config)


def test_a_tables_weights_take_no_memory(table):
    tracemalloc.start()
    import_table(table("Layer,M,N,K\nhuge,1,40000,40000"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


def test_a_table_cannot_run_and_an_estimate_has_no_output(table):
    with pytest.raises(SystolicaError, match="systolica estimate"):
        systolica.run(table(GEMM), backend="golden")
    with pytest.raises(SystolicaError, match="computes no values"):
        _ = systolica.estimate(table(GEMM)).output


def test_a_saved_program_keeps_its_batch_and_its_estimate(table, tmp_path):
    result = systolica.estimate(table(GEMM), "tiny", batch=3)
    systolica.save_program(result.program, tmp_path / "p.tpu")
    assert systolica.estimate(tmp_path / "p.tpu").stats() == result.stats()
    slow = systolica.estimate(result.program, settings={"memory_latency_cycles": 200})
    assert slow.batch == 3 and slow.batch_cycles > result.batch_cycles + 200


def test_the_command_estimates_a_chip_too_large_for_the_rtl(table, tmp_path, capsys):
    options = ["--config=v1", "--set=array_size=512", "--batch=2", f"--stats={tmp_path}/s.json"]
    with pytest.raises(SystemExit, match="0"):
        main(["estimate", str(table(GEMM)), *options])
    stats = json.loads((tmp_path / "s.json").read_text())
    assert (stats["backend"], stats["macs"]) == ("estimate", 7 * 20 * 33)
    assert stats["seconds"] == pytest.approx(stats["batch_cycles"] / 700e6)
    assert stats["tops"] == pytest.approx(4 * 7 * 20 * 33 / stats["seconds"] / 1e12)
    printed = capsys.readouterr().out
    assert "An estimate for v1" in printed and "of 367 TOPS" in printed
