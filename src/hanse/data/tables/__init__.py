"""Table files, as people save them, read into typed columns."""

from hanse.data.tables.column import Column, Labels
from hanse.data.tables.frames import is_frame
from hanse.data.tables.reading import Reading
from hanse.data.tables.source import read_table
from hanse.data.tables.table import Table

__all__ = ["Column", "Labels", "Reading", "Table", "is_frame", "read_table"]
