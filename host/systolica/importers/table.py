"""SCALE-Sim's layer tables: shapes with no weights, which only an estimate can use.

Rows are independent. Each reads an int8 input from external memory and writes an int8 output.
"""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from systolica_hdl.errors import SystolicaError
from systolica_hdl.files import read_text, reading

from ..graph import Conv, Graph, Port, Requantization, Tensor, Window
from ..outputs import PathSource
from ..program_file import MAX_SEGMENT_BYTES

MAX_ROWS = 1 << 14
_CONV = ("height", "width", "filter height", "filter width", "channels", "filters", "stride")
_GEMM = ("M", "N", "K")
_FORMS = f"a row is `name, {', '.join(_CONV)},` or `name, {', '.join(_GEMM)},`"
_HEADINGS = {
    "name": "layer|(layer)?name",
    "height": "(ifmap|input)h(eight)?",
    "width": "(ifmap|input)w(idth)?",
    "filter height": "(filter|kernel)h(eight)?",
    "filter width": "(filter|kernel)w(idth)?",
    "channels": "(num)?channels?",
    "filters": "(num)?filters?",
    "stride": "strides?(h|height)?",
    "stride width": "strides?w(idth)?",
    "batch": "batch(size)?",
    **{letter: letter.lower() for letter in _GEMM},
}
_INT8 = np.dtype(np.int8)


def import_table(path: PathSource) -> Graph:
    """The graph of a table of convolutions, or of matrix products."""
    with reading(path):
        try:
            layers = list(_layers(read_text(path)))
        except csv.Error as error:
            raise SystolicaError(str(error)) from error
    if not layers:
        raise SystolicaError(f"{path} has no layers; {_FORMS}")
    nodes = tuple(node for node, _ in layers)
    inputs, outputs = (
        tuple(Port(name=tensor.name, tensor=tensor, dtype=_INT8) for tensor in tensors)
        for tensors in ([node.inputs[0] for node in nodes], [node.output for node in nodes])
    )
    operators = {node.layer: operator for node, operator in layers}
    return Graph(inputs=inputs, outputs=outputs, nodes=nodes, layers=operators)


def _layers(text: str) -> Iterator[tuple[Conv, str]]:
    delimiter = max(",;\t", key=lambda mark: len(re.findall(rf'{mark}[ "]*\d', text)))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    header: list[str] = []
    columns: dict[str, int] = {}
    names = set[str]()
    for row in reader:
        cells = [cell.strip() for cell in row]
        filled = [cell for cell in cells if cell]
        numbers = sum(map(_is_number, cells))
        if not filled or cells == header or (not numbers and filled[0].startswith("#")):
            continue
        if not numbers and len(filled) == 1:  # a title, or a section's heading
            continue
        if not columns and len(filled) <= len(_GEMM) and not header:
            continue
        if not columns and not numbers:
            header = cells
            continue
        try:
            if len(names) == MAX_ROWS:
                raise SystolicaError(f"the limit is {MAX_ROWS:,} layers; split the table")
            columns = columns or _columns(header, cells)
            sizes = _sizes(cells, columns, header)
            name = cells[columns["name"]] if columns["name"] < len(cells) else ""
            if name.lower().rstrip(":") in ("total", "totals", "sum"):
                raise SystolicaError(f"{name!r} may be a sum or a layer; delete or rename the row")
            while not name or name in names:
                name = f"{name} (line {reader.line_num})".strip()
            names.add(name)
            node, operator = _layer(name, sizes)
        except SystolicaError as error:
            raise SystolicaError(f"line {reader.line_num}: {error}") from error
        ratios = (re.fullmatch(r"(\d+):(?!\1$)\d+", cell) for cell in cells[1:])
        yield node, operator + "".join(f" ({ratio[0]} as dense)" for ratio in ratios if ratio)


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d[\d.,\s]*", cell))


def _columns(header: list[str], first: list[str]) -> dict[str, int]:
    """Where each size stands: by its heading or, as in SCALE-Sim, by its position."""
    found = [
        (key, at)
        for at, heading in enumerate(header)
        for key, pattern in _HEADINGS.items()
        if re.fullmatch(pattern, re.sub(r"[\W_]", "", heading.lower()))
    ]
    counts = Counter(key for key, _ in found)
    named = {key: at for key, at in found if counts[key] == 1}
    complete = [form for form in (_CONV, _GEMM) if named.keys() >= set(form)]
    numbers = sum(map(_is_number, first[1:]))
    if complete:
        form = complete[0]
    elif numbers >= len(_CONV) or named.keys() & set(_CONV):
        form = _CONV
    elif numbers <= len(_GEMM):
        form = _GEMM
    else:
        raise SystolicaError(f"{numbers} numbers follow {first[0]!r}; {_FORMS}")
    columns = {key: named.get(key, at) for at, key in enumerate(("name", *form))}
    if not complete and list(columns.values()) != list(range(len(columns))):
        missing = next(key for key in form if key not in named)
        raise SystolicaError(f"the header above has no column for {missing}; {_FORMS}")
    return columns | {key: named[key] for key in ("stride width", "batch") if key in named}


def _sizes(cells: list[str], columns: dict[str, int], header: list[str]) -> dict[str, int]:
    sizes = {}
    for key, at in columns.items():
        cell = cells[at] if at < len(cells) else ""
        if key == "name" or (not cell and key in ("stride width", "batch")):
            continue
        # Three decimals could be a thousands group.
        if not (whole := re.fullmatch(r"\+?0*([1-9]\d{0,11})([.,]00?)?", cell)):
            raise SystolicaError(
                f"{key} is {repr(cell) if cell else 'missing'}; write a whole number from 1 up, "
                "in digits alone"
            )
        sizes[key] = int(whole[1])
    # Such a number is a second stride to some tools, or what a comma in 4,096 has pushed along.
    after = max(columns.values()) + 1
    extra, heading = ("".join(row[after : after + 1]) for row in (cells, header))
    if _is_number(extra) and not heading and extra != str(sizes.get("stride")):
        raise SystolicaError(
            f"{extra!r} stands in a column with no heading; name it (`Stride width` and "
            "`Batch size` are read), or take the commas out of this row's numbers"
        )
    return sizes


def _layer(name: str, sizes: dict[str, int]) -> tuple[Conv, str]:
    batch, groups, window = sizes.get("batch", 1), 1, Window()
    shapes: list[tuple[int, ...]]
    if "M" in sizes:
        m, n, k = (sizes[key] for key in _GEMM)
        operator, shapes = "GEMM", [(batch * m, k), (n, 1, 1, k), (batch * m, n)]
    else:
        height, width, rows, columns, channels, filters, stride = (sizes[key] for key in _CONV)
        if rows > height or columns > width:
            raise SystolicaError(
                f"the {rows}x{columns} filter is larger than the {height}x{width} input; "
                "include the padding in the input's size"
            )
        operator = "CONV"
        if "DP" in name:
            if filters == channels > 1:
                raise SystolicaError(
                    f"DP in {name!r} makes it depthwise, with {filters} filters for each of its "
                    f"{channels} channels; write 1 for one each, or rename the layer"
                )
            operator, groups = "DEPTHWISE", channels
        window = Window(size=(rows, columns), stride=(stride, sizes.get("stride width", stride)))
        # SCALE-Sim rounds up, and so counts a last window that overhangs the input.
        pixels = [
            -((taps - size) // step) + 1
            for size, taps, step in zip((height, width), window.size, window.stride, strict=True)
        ]
        shapes = [
            (batch, height, width, channels),
            (filters * groups, rows, columns, channels // groups),
            (batch, *pixels, filters * groups),
        ]
    for role, shape in zip(("input", "weights", "output"), shapes, strict=True):
        if math.prod(shape) > MAX_SEGMENT_BYTES:
            raise SystolicaError(
                f"the {role} of {name!r} would take {math.prod(shape):,} bytes, and the chip "
                "addresses 2 GiB; split the layer"
            )
    node = Conv(
        layer=name,
        inputs=(Tensor(f"{name}:input", shapes[0], _INT8),),
        output=Tensor(f"{name}:output", shapes[2], _INT8),
        weights=np.broadcast_to(np.int8(0), shapes[1]),  # one byte, whatever the shape
        window=window,
        groups=groups,
        requantization=Requantization(low=-128, high=127),
    )
    return node, operator
