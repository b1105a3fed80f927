"""Faults put into the RTL's source, one at a time, to see whether the tests notice."""
