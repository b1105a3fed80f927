"""A pytest plugin. A mutant's simulator runs a few short programs, and is not worth optimizing."""

from systolica_sim.rtl import verilator_build

build_library = verilator_build.build_library


def unoptimized(top, sources, options=(), optimization=None):
    return build_library(top, sources, options, "-O0")


verilator_build.build_library = unoptimized
