"""Packages whose names load on first use, so that the command line starts quickly."""

import ast
import importlib
from collections.abc import Callable
from pathlib import Path


def lazy_imports(package: str, file: str) -> Callable[[str], object]:
    """A `__getattr__` that performs the imports which a package makes only for type checkers."""

    def load(name: str) -> object:
        for node in ast.walk(ast.parse(Path(file).read_bytes())):
            if isinstance(node, ast.ImportFrom) and name in [each.name for each in node.names]:
                home = importlib.import_module("." * node.level + (node.module or ""), package)
                setattr(importlib.import_module(package), name, value := getattr(home, name))
                return value
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return load
