"""From a model and its inputs to results: the host's side of a run."""

from .compiling import compile
from .divergence import Divergence
from .estimating import estimate
from .multiplying import matmul
from .result import Result
from .running import run
from .session import Session
from .verifying import verify
