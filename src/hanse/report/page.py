"""report.html."""

from hanse.report.record import Record


def render(record: Record) -> str:
    raise NotImplementedError
