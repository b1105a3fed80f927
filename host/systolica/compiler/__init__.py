"""From the operator IR to a program for one configuration. `pipeline.py` lists the passes."""

from .pipeline import compile_graph
