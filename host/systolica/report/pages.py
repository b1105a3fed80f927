"""The two pages. Users' text enters them as JSON alone, and their scripts set it as text."""

from importlib.resources import files

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import ArrayLike

from systolica_hdl.errors import SystolicaError

from ..api.advising import advise
from ..api.options import OnProgress
from ..files.inputs import read_array
from ..files.outputs import Outputs, PathSource
from ..runtime.result import LanguageEstimate, Result
from .figures import figures
from .perfetto import trace_text
from .timeline import Timeline

_TEMPLATES = Environment(loader=PackageLoader(__package__), undefined=StrictUndefined)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def write_report(
    result: Result,
    path: PathSource,
    *,
    title: str = "Report",
    perfetto: PathSource | None = None,
    advice: bool | None = None,
    on_progress: OnProgress | None = None,
) -> None:
    """Write the page for an estimate or an RTL run and, if `perfetto` names a file, its trace.

    With `advice` it ends with the changes of hardware or batch that would gain most. Finding those
    compiles the model several times, so for a language model it is not the default.
    """
    if advice is None:
        advice = not isinstance(result, LanguageEstimate)
    with Outputs() as staging:
        page, trace = staging.file(path), staging.file(perfetto) if perfetto else None
        timeline = Timeline(result)
        data = figures(timeline, title, advise(result, on_progress) if advice else None)
        page.write_text(_render("report", data), encoding="utf-8")
        if trace:
            trace.write_text(trace_text(timeline), encoding="utf-8")


def write_array_page(
    path: PathSource, a: ArrayLike | None = None, b: ArrayLike | None = None
) -> None:
    """Write a page that steps through `a @ b` on the array's RTL: by default, two tiles' worth."""
    from systolica_sim.rtl.sampler import record

    if (a is None) != (b is None):
        raise SystolicaError("give both matrices, or neither for an example")
    if a is None:
        rng, digits = np.random.default_rng(1), [-4, -3, -2, -1, *range(1, 10)]
        a, b = rng.choice(digits, (6, 4)), rng.choice(digits, (4, 8))
    with Outputs() as staging:
        page, a, b = staging.file(path), read_array(a), read_array(b)
        recording = record(a, b)
        data = {
            "a": a.tolist(),
            "b": b.tolist(),
            "c": recording.product(len(a), b.shape[1]).tolist(),
            "size": recording.size,
            "latency": recording.latency_cycles,
            "loads": recording.loads,
            "swaps": recording.swaps,
            "deskew": recording.deskew.tolist(),
            "cells": {name: plane.tolist() for name, plane in recording.cells.items()},
        }
        page.write_text(_render("array", data), encoding="utf-8")


def _embedded(name: str) -> str:
    """A library's file as it is: it is no template."""
    return (files(__package__) / "templates" / "vendor" / name).read_text("utf-8")


def _render(page: str, data: object) -> str:
    return _TEMPLATES.get_template(f"{page}.html.j2").render(data=data, embedded=_embedded)
