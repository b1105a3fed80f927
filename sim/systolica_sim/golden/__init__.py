"""The golden model: what each instruction does, in numpy, with no timing."""

from .device import Golden
