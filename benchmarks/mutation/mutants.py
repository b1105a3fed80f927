"""Every small change that can be made to the logic in the RTL's source."""

import ast
import copy
import hashlib
from dataclasses import dataclass
from pathlib import Path

import systolica_hdl

SOURCE = Path(systolica_hdl.__file__).parent
DRAW = "1.1"
"""Seeds the order. Change it for a fresh sample, once tests have been written for the survivors."""

# A call of one of these takes logic: an assignment, a condition or a register.
_LOGIC = {
    "eq",
    "If",
    "Elif",
    "Mux",
    "wire",
    "registered",
    "delayed",
    "one_hot_mux",
    "report_fault",
    "fork",
}
_SWAPS = {
    ast.BitAnd: ast.BitOr,
    ast.BitOr: ast.BitAnd,
    ast.BitXor: ast.BitOr,
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.LShift: ast.RShift,
    ast.RShift: ast.LShift,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
}
_METHODS = {"any": "all", "all": "any", "as_signed": "as_unsigned"}


@dataclass(frozen=True)
class Mutant:
    """`text` is the whole file, with the expression `before` changed to `after`."""

    file: str
    line: int
    before: str
    after: str
    text: str

    def __str__(self):
        return f"{self.file}: `{self.before}` to `{self.after}`"


def _name(call):
    return getattr(call.func, "attr", None) or getattr(call.func, "id", None)


def _changed(node, **fields):
    vars(twin := copy.copy(node)).update(fields)
    return twin


def _changes(node):
    match node:
        case ast.BinOp(left, op, right) if type(op) in _SWAPS:
            yield _changed(node, op=_SWAPS[type(op)]())
            if isinstance(op, ast.BitAnd | ast.BitOr):
                yield from (left, right)
        case ast.Compare(ops=[op]) if type(op) in _SWAPS:
            yield _changed(node, ops=[_SWAPS[type(op)]()])
        case ast.UnaryOp(ast.Invert(), operand):
            yield operand
        case ast.Call(func, [ast.Constant(0 | 1 as bit)]) if _name(node) == "eq":
            yield _changed(node, args=[ast.Constant(1 - bit)])
        case ast.Call(func, [condition, one, other]) if _name(node) == "Mux":
            yield _changed(node, args=[condition, other, one])
        case ast.Call(func, [condition]) if _name(node) in ("If", "Elif"):
            yield _changed(node, args=[ast.Constant(0)])
        case ast.Call(func, [m, value, cycles, name]) if _name(node) == "delayed":
            longer = ast.BinOp(cycles, ast.Add(), ast.Constant(1))
            yield _changed(node, args=[m, value, longer, name])
        case ast.Call(func, [_, value], []) if _name(node) == "registered":
            yield value
        case ast.Call(func, []) if _name(node) in _METHODS:
            yield _changed(node, func=_changed(func, attr=_METHODS[func.attr]))


def _of_file(path):
    text = path.read_bytes()
    starts = [0, 0]
    for line in text.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))
    calls = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)]
    logic = (node for call in calls if _name(call) in _LOGIC for node in ast.walk(call))
    for node in dict.fromkeys(logic):
        for after in map(ast.unparse, _changes(node)):
            head = text[: starts[node.lineno] + node.col_offset].decode()
            tail = text[starts[node.end_lineno] + node.end_col_offset :].decode()
            file = path.relative_to(SOURCE).as_posix()
            yield Mutant(file, node.lineno, ast.unparse(node), after, f"{head}({after}){tail}")


def mutants():
    """In an order that is random, and that changes elsewhere in the source do not disturb."""
    found = [mutant for path in sorted(SOURCE.rglob("*.py")) for mutant in _of_file(path)]
    return sorted(found, key=lambda mutant: hashlib.sha256(f"{DRAW}{mutant}".encode()).digest())
