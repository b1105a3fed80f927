"""The host's end of the board's serial protocol, `systolica_hdl.boards.protocol`."""

import time
import zlib

from systolica_hdl.boards.protocol import (
    BAUD,
    CRC_BYTES,
    ESCAPE,
    ESCAPED_BIT,
    FLAG,
    HEADER,
    Operation,
    Status,
)
from systolica_hdl.errors import SystolicaError, require_extra

TIMEOUT_SECONDS = 1.0
ATTEMPTS = 5
_POLL_SECONDS = 0.05

_FLAG = bytes([FLAG])
_ESCAPES = [(bytes([byte]), bytes([ESCAPE, byte ^ ESCAPED_BIT])) for byte in (ESCAPE, FLAG)]


def _crc(message: bytes) -> bytes:
    return zlib.crc32(message).to_bytes(CRC_BYTES, "little")


def frame(message: bytes) -> bytes:
    """The message and its CRC between two flag bytes, with HDLC's byte stuffing."""
    body = message + _crc(message)
    for plain, escaped in _ESCAPES:
        body = body.replace(plain, escaped)
    return _FLAG + body + _FLAG


def unframe(body: bytes) -> bytes | None:
    """The message in what stood between two flags, or None if it is damaged."""
    for plain, escaped in reversed(_ESCAPES):
        body = body.replace(escaped, plain)
    message = body[:-CRC_BYTES]
    return message if body[-CRC_BYTES:] == _crc(message) else None


def header(sequence: int, operation: int, address: int = 0, argument: int = 0) -> bytes:
    fields = zip((sequence, operation, address, argument), HEADER.values(), strict=True)
    return b"".join(value.to_bytes(size, "little") for value, size in fields)


class Link:
    """Requests over a serial port, each sent until it is answered. `retries` counts the repeats.

    The first request must not write a register: the board may take it for a repeat of the last
    request of an earlier link.
    """

    def __init__(self, port: str) -> None:
        require_extra("serial", "the serial back end", "serial")
        import serial

        try:
            self._line = serial.Serial(
                port, BAUD, timeout=_POLL_SECONDS, write_timeout=TIMEOUT_SECONDS, exclusive=True
            )
        except (OSError, ValueError) as error:
            raise SystolicaError(
                f"cannot open {port} as a serial port ({error}); check its name, that you may "
                "use it, and that no other program does"
            ) from error
        self.port, self.retries = port, 0
        self._sequence, self._unread = 0, b""

    def close(self) -> None:
        self._line.close()

    def request(
        self, operation: Operation, address: int = 0, argument: int = 0, data: bytes = b""
    ) -> bytes:
        """Return the data of the reply. A damaged reply or a timeout repeats the request."""
        self._sequence = (self._sequence + 1) % 256
        message = header(self._sequence, operation, address, argument) + data
        echo, received_any = message[:2], False
        for _ in range(ATTEMPTS):
            try:
                self._line.write(frame(message))
                reply, any_bytes = self._await_reply(echo)
            except OSError as error:
                raise SystolicaError(f"lost {self.port} ({error}); check the cable") from error
            if reply and reply[-1] == Status.DONE:
                return reply[len(echo) : -1]
            if reply:
                raise SystolicaError(
                    f"the board on {self.port} refused {operation.name.lower()} at {address:#x}"
                )
            received_any |= any_bytes
            self.retries += 1
        symptom = "no sound reply" if received_any else "no reply"
        raise SystolicaError(
            f"{symptom} from {self.port} in {ATTEMPTS} attempts; "
            "check the cable, and that the board holds a bitstream from `systolica synth`"
        )

    def _await_reply(self, echo: bytes) -> tuple[bytes | None, bool]:
        """The reply, or None after a damaged frame or the timeout; and whether anything came."""
        deadline, received_any = time.monotonic() + TIMEOUT_SECONDS, False
        while time.monotonic() < deadline:
            fresh = self._line.read(max(1, self._line.in_waiting))
            received_any |= bool(fresh)
            *bodies, self._unread = (self._unread + fresh).split(_FLAG)
            messages = [unframe(body) for body in bodies if body]
            for message in messages:
                # An intact frame with another echo is a late reply to an earlier request.
                if message and message.startswith(echo) and len(message) > len(echo):
                    return message, received_any
            if None in messages:
                break
        return None, received_any
