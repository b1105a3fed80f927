"""No row of a layer table is lost or made up in silence."""

import pytest

from systolica import SystolicaError
from systolica.importers.table import import_table

HEADER, ROW = "Layer,M,N,K\n", "fc,4,16,32\n"


def read(tmp_path, text):
    (path := tmp_path / "layers.csv").write_text(text)
    return [(n.layer, *n.output.shape, n.inputs[0].shape[-1]) for n in import_table(path).nodes]


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ROW + "#fc4,4,4,4\n",
        HEADER + '  # fc4,4,4,4\n"#fc5","4","4","4"\n// fc6,4,4,4\n' + ROW,
        HEADER + '# sizes, "as given\n' + ROW,
        "#a;1;2;3\n#b;1;2;3\n" + ROW,
        "# name,K,M,N\nfc,32,4,16\n",
        "name,K,M,N\nfc;32;4;16\n",
        "ResNet 50 at batch 8\nExported March 5, 2024\nBatch,1\n" + HEADER + "Block 2,,,\n" + ROW,
        "My network, pruned\n" + ROW,
        "Schicht,Zeilen,Spalten,Tiefe\n" + ROW,
        "M,N,K,Name\n4,16,32,fc\n",
    ],
)
def test_only_layers_are_layers(tmp_path, text):
    assert read(tmp_path, text) == [("fc", 4, 16, 32)]


@pytest.mark.parametrize(
    "text",
    ["M,N,K\n4,16,32", "k;m;n;\n32;4;16;", "# M,N,K\n4,16,32", "M\tN\tK\tNote\n4\t16\t32\tx"],
)
def test_layers_need_no_names(tmp_path, text):
    assert read(tmp_path, text) == [("layer 1", 4, 16, 32)]


def test_a_new_header_names_the_columns_below_it(tmp_path):
    text = HEADER + ROW + "Layer,K,N,M\nb,1,2,3"
    assert read(tmp_path, text) == [("fc", 4, 16, 32), ("b", 3, 2, 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,128,512\n" + ROW, "line 1: K is missing"),
        ("a,128\n" + ROW, "line 1: N is missing"),
        ("Title\na,,16,32\n" + ROW, "line 2: M is missing"),
        ("a,128,512\nb,1,2", "line 1: K is missing"),
        ("M,N,K\n4,16\n4,16,32", "line 2: K is missing"),
        ("M,N,K\n#DIV/0!,16,32\n4,16,32", "line 2: M is '#DIV/0!'"),
        ("M,N,K\n#N/A,16,32\n4,16,32", "line 2: M is '#N/A'"),
        (HEADER + "a,?,?,?\n" + ROW, r"line 2: M is '\?'"),
        (HEADER + "a,n/a\n" + ROW, "line 2: M is 'n/a'"),
        ("a,1k,2k,4k\n" + ROW, "line 1: M is '1k'"),
        ("a 4 16 32\n" + ROW, "line 1: 'a 4 16 32' is a single cell"),
        ("a;4;16;32\n" + HEADER + ROW * 2, "line 1: 'a;4;16;32' is a single cell"),
        *(
            (HEADER + ROW * 2 + row, "line 4: .* is a single cell")
            for row in ("a 4 16 32", "a 4 16", "a;8;8;8", "a;8", "a\t8\t8\t8", "a|8|8|8", "a:8:8:8")
        ),
        (HEADER + 'a,1,2,3,"note\n' + ROW, "line 2: a quotation mark"),
    ],
)
def test_a_row_that_cannot_be_read_is_named(tmp_path, text, message):
    with pytest.raises(SystolicaError, match=message):
        read(tmp_path, text)
