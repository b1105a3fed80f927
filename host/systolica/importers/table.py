"""SCALE-Sim's layer tables: shapes with no weights, which only an estimate can use.

Rows are independent. Each reads an int8 input from external memory and writes an int8 output.
"""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, groupby, islice

import numpy as np

from systolica_hdl.errors import SystolicaError
from systolica_hdl.files import read_text, reading

from ..files.outputs import PathSource
from ..ir import INT8, Graph, IOTensor, Node, Requantization, Tensor, Window
from ..ops.conv import ArrayConv
from ..ops.matmul import ArrayMatMul
from ..runtime.program_file import MAX_SEGMENT_BYTES

MAX_ROWS = 1 << 14
MAX_LAYER_WEIGHTS = 1 << 39
"""Those of the largest memory. The compiler holds a table to that of its chip."""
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
_HEADING = re.compile("|".join(f"(?P<{k.replace(' ', '_')}>{v})" for k, v in _HEADINGS.items()))
_SEPARATOR = r"[,;|\t]"
_SPREADSHEET_ERROR = r'#(N/A|[A-Z/0]+[!?]|#+(?="?[,;\t]))'
_COMMENT = re.compile(rf'[\s,;"]*((?!{_SPREADSHEET_ERROR})#|//)')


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
        tuple(map(IOTensor.of, tensors))
        for tensors in ([node.inputs[0] for node in nodes], [node.output for node in nodes])
    )
    operators = {node.layer: operator for node, operator in layers}
    return Graph(inputs=inputs, outputs=outputs, nodes=nodes, layers=operators)


def _layers(text: str) -> Iterator[tuple[Node, str]]:
    header: list[str] = []
    columns: dict[str, int] = {}
    names = set[str]()
    rows = _rows(text)
    first = list(islice(rows, MAX_ROWS))  # a table far over the limit is never parsed to its end
    for line, cells in chain(first[_preamble_length([cells for _, cells in first]) :], rows):
        try:
            _require_one_row(cells)
            if cells == header or _is_section_title(cells):
                continue
            if _is_header(cells) or (not header and not names and _is_wordy(cells)):
                header, columns = cells, {}
                continue
            if len(names) == MAX_ROWS:
                raise SystolicaError(f"the limit is {MAX_ROWS:,} layers; split the table")
            columns = columns or _columns(header, cells)
            sizes = _sizes(cells, columns, header)
            name = _cell(cells, columns["name"]) if "name" in columns else f"layer {len(names) + 1}"
            if name.lower().rstrip(":") in ("total", "totals", "sum"):
                raise SystolicaError(f"{name!r} may be a sum or a layer; delete or rename the row")
            while not name or name in names:
                name = f"{name} (line {line})".strip()
            names.add(name)
            node, operator = _layer(name, sizes)
        except SystolicaError as error:
            raise SystolicaError(f"line {line}: {error}") from error
        ratios = (re.fullmatch(r"(\d+):(?!\1$)\d+", cell) for cell in cells[1:])
        yield node, operator + "".join(f" ({ratio[0]} as dense)" for ratio in ratios if ratio)


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """The first line and the cells of each row that is neither empty nor a comment."""
    # Comments go first, so that their quotes and separators do not count. One that holds a whole
    # header, as numpy's `savetxt` writes it, still says which column is which.
    lines = [
        "" if _COMMENT.match(line) and not _form(_headings(re.split(_SEPARATOR, line))) else line
        for line in text.split("\n")
    ]
    text = "\n".join(lines)
    delimiter = max(",;\t", key=lambda mark: len(re.findall(rf'{mark}[ "]*\d', text)))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for row in reader:
        if len(row) == 1 and _is_header(headings := re.split(_SEPARATOR, row[0])):
            row = headings  # a header with another separator than its rows
        if any(cells := [cell.strip() for cell in row]):
            yield line, cells
        line = reader.line_num + 1


def _preamble_length(rows: list[list[str]]) -> int:
    """How many rows of titles and notes stand above the header, or else above the first layer."""
    for index, cells in enumerate(rows):
        if _is_header(cells) or _is_wordy(cells):
            return index
        if _numbers_in_a_row(" ".join(cells)) >= len(_GEMM):
            break
    # With no header, a row that has a number may be a layer that lacks the others.
    for index, cells in enumerate(rows):
        if any(cell[:1].isdigit() for cell in cells) or _has_other_separator(cells):
            return index
    return len(rows)


def _is_header(cells: list[str]) -> bool:
    """Whether known headings name at least two of a layer's sizes."""
    return len(_headings(cells).keys() - {"name"}) >= 2 and not any(map(_is_number, cells))


def _is_wordy(cells: list[str]) -> bool:
    """Whether a row is as wide as a layer and has only words, as a header of unknown ones has."""
    filled = [cell for cell in cells if cell]
    return len(filled) > len(_GEMM) and not any(cell[0].isdigit() for cell in filled)


def _is_section_title(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return len(filled) == 1 and not _is_number(filled[0])


def _require_one_row(cells: list[str]) -> None:
    """Refuse a row in which the sizes of a layer would pass for text."""
    for cell in cells:
        if _numbers_in_a_row(cell.partition("\n")[2]) >= len(_GEMM):
            raise SystolicaError("a quotation mark takes in the rows below it; close or delete it")
    if _has_other_separator(cells):
        raise SystolicaError(
            f"{''.join(cells)!r} is a single cell; separate the values of all rows alike, with "
            "commas, semicolons or tabs, or start the line with # if it is a comment"
        )


def _has_other_separator(cells: list[str]) -> bool:
    text = "".join(cells)
    separated = re.search(rf'{_SEPARATOR}[ "]*\d|(:\d+){{3}}', text)
    return _is_section_title(cells) and (bool(separated) or _numbers_in_a_row(text) >= 2)


def _numbers_in_a_row(text: str) -> int:
    """The longest run of numbers in `text`, whatever separates them."""
    words = re.split(r'[\s,;|"]+', text)
    return max((len(list(run)) for number, run in groupby(words, _is_number) if number), default=0)


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d[\d.,\s]*", cell))


def _cell(cells: list[str], at: int) -> str:
    return cells[at] if at < len(cells) else ""


def _headings(header: list[str]) -> dict[str, int]:
    """The column of each known heading that stands in `header` once."""
    words = [re.sub(r"[\W_]", "", heading.lower()) for heading in header]
    matches = map(_HEADING.fullmatch, words)
    found = [(match.lastgroup, at) for at, match in enumerate(matches) if match]
    counts = Counter(key for key, _ in found)
    return {key.replace("_", " "): at for key, at in found if key and counts[key] == 1}


def _form(named: dict[str, int]) -> tuple[str, ...] | None:
    """The form of row for which every size has a heading, if there is one."""
    return next((form for form in (_CONV, _GEMM) if named.keys() >= set(form)), None)


def _columns(header: list[str], first: list[str]) -> dict[str, int]:
    """Where each size stands: by its heading or, as in SCALE-Sim, by its position."""
    named = _headings(header)
    optional = {key: named[key] for key in ("name", "stride width", "batch") if key in named}
    if form := _form(named):
        columns = {key: named[key] for key in form} | optional
        return columns if 0 in columns.values() else {"name": 0} | columns
    numbers = sum(map(_is_number, first[1:]))
    if numbers >= len(_CONV) or named.keys() & set(_CONV):
        form = _CONV
    elif numbers <= len(_GEMM):
        form = _GEMM
    else:
        raise SystolicaError(f"{numbers} numbers follow {first[0]!r}; {_FORMS}")
    columns = {key: named.get(key, at) for at, key in enumerate(("name", *form))}
    if list(columns.values()) != list(range(len(columns))):
        missing = next(key for key in form if key not in named)
        raise SystolicaError(f"the header above has no column for {missing}; {_FORMS}")
    return columns | optional


def _sizes(cells: list[str], columns: dict[str, int], header: list[str]) -> dict[str, int]:
    sizes = {}
    for key, at in columns.items():
        cell = _cell(cells, at)
        if key == "name" or (not cell and key in ("stride width", "batch")):
            continue
        if not cell:
            raise SystolicaError(f"{key} is missing; fill it in, or start the line with #")
        # Three decimals could be a thousands group.
        if not (whole := re.fullmatch(r"\+?0*([1-9]\d{0,11})([.,]00?)?", cell)):
            raise SystolicaError(
                f"{key} is {cell!r}; write a whole number from 1 up, in digits alone"
            )
        sizes[key] = int(whole[1])
    # Such a number is a second stride to some tools, or what a comma in 4,096 has pushed along.
    after = max(columns.values()) + 1
    extra, heading = _cell(cells, after), _cell(header, after)
    if _is_number(extra) and not heading and extra != str(sizes.get("stride")):
        raise SystolicaError(
            f"{extra!r} stands in a column with no heading; name it (`Stride width` and "
            "`Batch size` are read), or take the commas out of this row's numbers"
        )
    return sizes


def _layer(name: str, sizes: dict[str, int]) -> tuple[Node, str]:
    batch, groups, window = sizes.get("batch", 1), 1, Window()
    shapes: list[tuple[int, ...]]
    if "M" in sizes:
        m, n, k = (sizes[key] for key in _GEMM)
        operator, shapes = "GEMM", [(batch * m, k), (k, n), (batch * m, n)]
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
        if math.prod(shape) > (MAX_LAYER_WEIGHTS if role == "weights" else MAX_SEGMENT_BYTES):
            raise SystolicaError(
                f"the {role} of {name!r} would take {math.prod(shape):,} bytes, which is more "
                "than a chip takes; split the layer"
            )
    x, y = Tensor(f"{name}:input", shapes[0], INT8), Tensor(f"{name}:output", shapes[2], INT8)
    # The weights take one byte, whatever their shape.
    weights = Tensor.constant(f"{name}:weights", np.broadcast_to(np.int8(0), shapes[1]))
    how = Requantization(low=-128, high=127)
    if operator == "GEMM":
        return Node(
            ArrayMatMul(requantization=how, element=INT8), (x, weights), (y,), name
        ), operator
    window = window.padded_to(x.shape[1:3], y.shape[1:3])
    op = ArrayConv(window=window, requantization=how, element=INT8)
    return Node(op, (x, weights), (y,), name), operator
