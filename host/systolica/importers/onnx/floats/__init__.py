"""The operators of float models. Those that only move elements are the quantized models' own."""

from . import division, elementwise, linear, reductions
