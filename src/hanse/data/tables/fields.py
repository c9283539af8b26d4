"""Splitting delimited text into fields. All text here is UTF-8, and every line ends in a line feed."""

import re

import numpy as np
import polars as pl

from hanse.arrays import Integers
from hanse.data.tables.grid import Grid
from hanse.data.tables.limits import check_shape

_QUOTED = r' *"(?:[^"]|"")*" *'


def split_regular(data: bytes, separator: str, width: int) -> Grid | None:
    """The quick way, for text with one row on each line, none wider than `width`, and standard quotes."""
    lines = _count_lines(data)
    check_shape(lines, width)
    if b'"' in data and re.search(rb'"(?<= ")(?<=[%b\n ] ")' % separator.encode(), data):
        return None
    try:
        cells = pl.read_csv(
            data,
            has_header=False,
            separator=separator,
            schema={str(index): pl.String for index in range(width)},
            missing_columns="insert",
            truncate_ragged_lines=False,
        )
    except (pl.exceptions.PolarsError, OSError):
        return None
    if cells.height != lines:
        return None
    if lines < 1000 * cells.n_chunks():
        cells = cells.rechunk()  # wide files come in chunks of a few rows, and each chunk costs time
    widths = np.full(lines, width, dtype=np.int64)
    # polars pads short rows, so rows that end in an empty cell are counted again.
    doubtful = cells.to_series(width - 1).is_null().arg_true()
    if len(doubtful):
        texts = pl.read_lines(data).to_series().gather(doubtful)
        if b'"' in data:
            texts = texts.str.replace_all(f"(^|[{separator}]){_QUOTED}", "$1")
        widths[doubtful.to_numpy()] = texts.str.count_matches(separator, literal=True).to_numpy() + 1
    return Grid(cells, np.arange(1, lines + 1), widths)


def split_any(data: bytes, separator: str) -> Grid:
    """The slow way, which also takes line breaks in quotes, padded quotes and stray ones."""
    cells, widths, row_numbers = split_fields(data, separator)
    check_shape(len(widths), int(widths.max()))
    starts = np.cumsum(widths) - widths
    cells = cells.extend_constant(None, 1)
    columns = {
        str(place): cells.gather(np.where(place < widths, starts + place, len(cells) - 1))
        for place in range(widths.max())
    }
    return Grid(pl.DataFrame(columns), row_numbers, widths)


def split_fields(data: bytes, separator: str) -> tuple[pl.Series, Integers, Integers]:
    """All fields in order, how many each row has, and the line on which each row starts."""
    pattern = f"(?:{_QUOTED}|[^{separator}\n]*)[{separator}\n]"
    fields = pl.Series([data]).cast(pl.String).str.extract_all(pattern).explode()
    ends = fields.str.ends_with("\n").arg_true().to_numpy().astype(np.int64)
    lines = fields.str.count_matches("\n", literal=True).cum_sum().gather(ends).to_numpy().astype(np.int64)
    cells = fields.str.head(-1)
    quoted = cells.str.contains(f"^{_QUOTED}$").arg_true()
    inner = cells.gather(quoted).str.strip_chars(" ").str.slice(1).str.head(-1)
    cells = cells.scatter(quoted, inner.str.replace_all('""', '"', literal=True)).replace("", None)
    return cells, np.diff(ends, prepend=-1), np.concatenate([[0], lines[:-1]]) + 1


def _count_lines(data: bytes) -> int:
    """Several times as quick as bytes.count, because each block stays in the processor's cache."""
    codes, block = np.frombuffer(data, dtype=np.uint8), 2**18
    return sum(int(np.count_nonzero(codes[at : at + block] == 10)) for at in range(0, len(codes), block))
