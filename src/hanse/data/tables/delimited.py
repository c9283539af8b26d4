"""CSV and other delimited text."""

import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from hanse.data.tables.fields import split_any, split_fields, split_regular
from hanse.data.tables.header import find_header
from hanse.data.tables.layout import lay_out
from hanse.data.tables.limits import TOP_ROWS, check_shape
from hanse.data.tables.reading import Reading
from hanse.data.tables.table import Contents
from hanse.errors import InputError

_SEPARATORS = "\t;|,"  # the comma loses ties, because it is also a decimal mark
_DECLARATION = re.compile(rb'"?sep=([\t;|,])"?[\t;|, ]*(?=\n)', re.IGNORECASE)
_TOP = re.compile(rb"(?:\n*[^\n]+\n){1,%d}" % TOP_ROWS)
_SAVE_AS_UTF8 = 'Save it as "CSV UTF-8", or give the file an `encoding`, such as "cp1252".'


def read_delimited(path: Path, reading: Reading) -> Contents:
    data = _utf8_lines(path.read_bytes(), reading.encoding)
    declared = _DECLARATION.match(data)
    if declared:
        data = data[declared.end() :]
    top = _TOP.match(data)
    if top is None:
        raise InputError("The file is empty.")
    candidates = declared[1].decode() if declared else _SEPARATORS
    check_shape(1, max(line.count(mark.encode()) for line in top[0].split(b"\n") for mark in candidates))
    separator = max(candidates, key=lambda separator: _fit(top[0], separator, reading))
    width = int(split_fields(top[0], separator)[1].max())
    grid = split_regular(data, separator, width) or split_any(data, separator)
    return replace(lay_out(grid, reading), comma_separated=separator == ",")


def _utf8_lines(data: bytes, encoding: str | None) -> bytes:
    if encoding or not data.isascii():
        try:
            # JSON's rule suits tables too: UTF-8, unless the first bytes mark UTF-16.
            data = data.decode(encoding or json.detect_encoding(data)).removeprefix("\ufeff").encode()
        except LookupError:
            raise InputError(f"The file's `encoding` names an unknown encoding, '{encoding}'.") from None
        except UnicodeError as error:
            cause = f"The file is not {encoding or 'UTF-8'} text. {_SAVE_AS_UTF8}"
            raise InputError(cause, evidence=str(error)) from None
    # Old export programs pad fields with NUL, and end the file with Ctrl-Z.
    data = data.removesuffix(b"\x1a")
    if b"\0" in data:
        data = data.replace(b"\0", b"")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    # A table pasted from Markdown keeps its closing fence. The opening one passes for a title.
    data = data.removesuffix(b"```\n").removesuffix(b"```")
    return data if data.endswith(b"\n") else data + b"\n"


def _fit(top: bytes, separator: str, reading: Reading) -> tuple[int, bool, int]:
    """How well a separator splits the first lines: into the wanted names, and into rows of one width."""
    if separator.encode() not in top:
        # It would leave one column, whose cells may hold decimal commas.
        header = find_header([[top.decode().strip().partition("\n")[0].strip('" ')]], reading)
        return header.matches if header else 0, len(reading.columns) == 1, -1
    cells, widths, _ = split_fields(top, separator)
    texts = cells.fill_null("").str.strip_chars().to_list()
    rows = [texts[end - width : end] for end, width in zip(np.cumsum(widths), widths, strict=True)]
    counts = Counter(len(row) for row in rows if len(row) > 1 and any(row))
    width, count = max(counts.items(), key=lambda pair: pair[::-1], default=(1, 0))
    header = find_header([row for row in rows if len(row) > 1], reading)
    return header.matches if header else 0, width == len(reading.columns), count
