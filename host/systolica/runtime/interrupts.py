"""Ctrl-C, `kill` and a closed terminal all unwind the stack, so that everything is cleaned up."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_INTERRUPTED_STATUS = 130
_CLEANUP_SECONDS = 5
"""For so long after a signal, further ones are dropped. A closing terminal sends two, and so does
an impatient user, and the second would cut the cleanup short."""


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """A signal raises `KeyboardInterrupt` in the block, and then ends the program quietly."""
    last = -math.inf

    def interrupt(*_: object) -> None:
        nonlocal last
        if time.monotonic() - last > _CLEANUP_SECONDS:
            last = time.monotonic()
            raise KeyboardInterrupt

    _set_handlers(interrupt)
    try:
        yield
    except BaseException:
        # It may arrive as another error: an import that is interrupted raises ImportError.
        if last > -math.inf:
            sys.exit(_INTERRUPTED_STATUS)
        raise


@contextmanager
def deferring_signals() -> Iterator[None]:
    """A signal takes effect after the block, for work that cannot be undone from its middle."""
    arrived: list[int] = []
    earlier = _set_handlers(lambda number, _: arrived.append(number))
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if arrived:
            signal.raise_signal(arrived[0])


def _set_handlers(handler: Callable[..., None]) -> dict[int, Any]:
    """Returns the handlers that it replaced. What is ignored, as under `nohup`, stays ignored."""
    if threading.current_thread() is not threading.main_thread():
        return {}  # no other thread is ever interrupted
    heeded = [each for each in _SIGNALS if signal.getsignal(each) not in (signal.SIG_IGN, None)]
    return {each: signal.signal(each, handler) for each in heeded}
