"""The constants segment, as it is filled. Several programs for one model can share it."""

from collections.abc import Callable, Hashable

from systolica_hdl.config import Config
from systolica_hdl.isa import Segment

from ..limits import require_segment, within_one_page
from ..loops import round_up


class ConstantPool:
    """Equal constants are stored once."""

    def __init__(self, config: Config) -> None:
        self.data, self._config = bytearray(), config
        self._offsets: dict[Hashable, int] = {}

    def offset(self, data: bytes) -> int:
        """Where `data` lies. It is added on first use."""
        return self.offset_of(data, lambda: data)

    def offset_of(self, key: Hashable, make: Callable[[], bytes]) -> int:
        """The same for a constant that `key` stands for, and that takes time to `make`."""
        if key not in self._offsets:
            data = make()
            start = round_up(len(self.data), self._config.alignment)
            require_segment(Segment.CONSTANTS, start + len(data), self._config)
            start = within_one_page(start, len(data))
            self._offsets[key] = start
            self.data += bytes(start - len(self.data))
            self.data += data
        return self._offsets[key]
