"""The signatures and layouts that join one engine to another.

`control/`, `memory/`, `matrix/`, `vector/`, `links/` and `axi/` import these, and never each other.
"""
