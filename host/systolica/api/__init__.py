"""The functions that users call: they compile a model, run it or estimate it."""

from ..runtime.divergence import Divergence
from ..runtime.result import Result
from .compiling import compile
from .estimating import estimate
from .multiplying import matmul
from .running import run
from .session import Session
from .verifying import verify
