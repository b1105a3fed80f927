"""From the graph IR to a program for one configuration."""

from .matmul import matmul_graph
from .pipeline import compile_graph
