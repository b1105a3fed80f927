"""Pages that need no network: where a run's cycles went, and the array at work."""

from .pages import write_array_page, write_report
from .perfetto import write_perfetto
