"""Arithmetic as programs for the vector unit: each runtime's rounding, and float functions."""
