"""The functions that users call: they compile a model, run it or estimate it.

Each gathers its keywords in one `Options`, and gets its program from `compiling.build_program`.
"""

from ..runtime.result import Result
from .compiling import compile
from .divergence import Divergence
from .estimating import estimate
from .multiplying import matmul
from .running import run
from .session import Session
from .verifying import verify
