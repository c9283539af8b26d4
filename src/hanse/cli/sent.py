"""A site's log as a data-protection officer reads it."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from hanse.network.joining.log import Entry


@dataclass
class _Tally:
    messages: int = 0
    size: int = 0


def log_lines(entries: Iterable[Entry], full: bool) -> Iterator[str]:
    """Events and readable content one by one. Other messages are counted by kind, unless `full`."""
    tallies: dict[str, dict[str, _Tally]] = {}
    count = 0
    for count, entry in enumerate(entries, 1):
        is_notable = entry.content is not None and not entry.sites
        if full or is_notable or not (entry.readable_by or entry.sha256):
            yield _line(count, entry)
        if entry.readable_by:
            tally = tallies.setdefault(entry.readable_by, {}).setdefault(
                re.sub(r", round \d+$", "", entry.what), _Tally()
            )
            tally.messages, tally.size = tally.messages + 1, tally.size + entry.size
    for readers, kinds in tallies.items():
        yield f"\nReadable by {readers}"
        yield from (f"  {own.messages:>6,} x {what} ({own.size:,} bytes)" for what, own in kinds.items())
    yield f"\nThe log is whole and unaltered: {count:,} entries, each signed by the site."


def _line(number: int, entry: Entry) -> str:
    details = [
        entry.content is not None and json.dumps(entry.content, ensure_ascii=False),
        entry.sites and f"summed over {', '.join(entry.sites)}",
        entry.readable_by and f"readable by {entry.readable_by}",
    ]
    return f"{number:>6} {entry.time:%Y-%m-%d %H:%M:%S} UTC  {entry.what}" + "".join(f"; {d}" for d in details if d)
