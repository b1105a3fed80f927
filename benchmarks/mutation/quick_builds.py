"""A pytest plugin. A mutant's simulator runs a few short programs, and is not worth optimizing."""

from systolica_hdl.export import TOP
from systolica_sim.rtl import verilator_build

build_library = verilator_build.build_library


def unoptimized(top, sources, options=(), optimization="-O1"):
    """A board stays optimized, since its host gives up on a slow reply."""
    return build_library(top, sources, options, "-O0" if top == TOP else optimization)


verilator_build.build_library = unoptimized
