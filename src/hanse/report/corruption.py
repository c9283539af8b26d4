"""What a simulation did to sites' rows, and whether the run found them."""

from hanse.data.corruption import corruptions_of
from hanse.names import label_text
from hanse.report.formatting import counted, percent, quoted, series
from hanse.report.record import Record
from hanse.report.suspects import looks_for_suspects
from hanse.study.settings import Corruption


def corrupted_sites(record: Record) -> dict[str, list[str]]:
    """By what was done to them."""
    groups: dict[str, list[str]] = {}
    for name in record.sites if record.is_simulated else ():
        if done := [_in_words(how, record.schema.target.column) for how in corruptions_of(name, record.settings)]:
            groups.setdefault(", and ".join(done), []).append(name)
    return groups


def sentences(record: Record) -> list[str]:
    groups = corrupted_sites(record)
    if not groups:
        return []
    lines = [f"At {_names(names)}, the simulation {done}." for done, names in groups.items()]
    return [*lines, _outcome(record, [name for names in groups.values() for name in names])]


def _outcome(record: Record, corrupted: list[str]) -> str:
    if not looks_for_suspects(record):
        return 'This study does not look for such sites. To name them, set federation.weighting to "learned".'
    missed = [name for name in corrupted if name not in record.suspects]
    wronged = sorted(set(record.suspects).difference(corrupted))
    parts = [
        f"The run found {len(corrupted) - len(missed):,} of {counted(len(corrupted), 'corrupted site')}.",
        f"It missed {_names(missed)}." if missed else "",
        f"It also named {_names(wronged)}, which the simulation left alone." if wronged else "It named no other site.",
    ]
    return " ".join(filter(None, parts))


def _in_words(how: Corruption, target: str) -> str:
    column, rows = quoted(how.column or target), f" in {percent(how.share)} of the rows" * (how.share < 1)
    if how.mode == "shuffle-labels":
        return f"drew {column} at random{rows}"
    if how.mode == "flip-image":
        return f"mirrored the images{rows}"
    if how.mode == "wrong-unit":
        return f"multiplied {column} by {how.factor:g}{rows}"
    if how.from_ is None or how.to is None:
        return f"exchanged the two values of {column}{rows}"
    one, other = quoted(label_text(how.from_)), quoted(label_text(how.to))
    if how.mode == "swap-codes":
        return f"exchanged {one} and {other} in {column}{rows}"
    return f"changed {column} from {one} to {other}{rows}"


def _names(names: list[str]) -> str:
    return series([quoted(name) for name in names], 10)
