"""Which sites are suspected of wrong data, and what became of their weight."""

from dataclasses import dataclass

from hanse.data.schema import FEWEST_SITES
from hanse.learning.weighting.floors import FEWEST_EFFECTIVE_SITES, effective_sites
from hanse.report import evidence
from hanse.report.formatting import counted, percent, quoted, series
from hanse.report.record import Record
from hanse.report.shares import Shares

NEGLIGIBLE = 0.02  # Of a site's share of the rows.
NO_PROOF = "This is statistical evidence, not proof: a site whose patients truly differ can look the same."


@dataclass(frozen=True)
class Suspect:
    name: str
    finding: str
    likely_cause: str
    fate: str
    keeps_weight: bool

    @property
    def sentence(self) -> str:
        return f"{self.finding} {self.likely_cause} {self.fate}"


def looks_for_suspects(record: Record) -> bool:
    return record.settings.federation.weighs_on_validation_rows


def suspects(record: Record) -> list[Suspect]:
    """A real site's own case comes first, and then the strongest evidence."""
    found, target, shares = record.suspects, record.schema.target, Shares(record, record.rounds[-1:])
    return [
        Suspect(
            name,
            evidence.finding(found[name], target),
            evidence.likely_cause(found[name], target),
            *_fate(record, shares, name),
        )
        for name in sorted(found, key=lambda name: (name != record.site, -found[name].z))
    ]


def verdict(record: Record) -> str:
    """Empty if the study does not look for suspects."""
    names = [quoted(name) for name in record.suspects if name != record.site]
    if record.site in record.suspects:
        others = f" So {'are' if names[1:] else 'is'} {series(names)}." if names else ""
        return f"This site, {quoted(record.site or '')}, is suspected of having wrong data.{others}"
    if names:
        are = "are" if names[1:] else "is"
        own = " This site is not." if record.site else ""
        return f"{counted(len(names), 'site')} {are} suspected of having wrong data: {series(names)}.{own}"
    if not looks_for_suspects(record):
        return ""
    if not record.is_examined:
        return "No site is named, but the run may have ended before the sites were examined."
    return "No site is suspected. A small site, or a fault in few rows, can go unnoticed."


def is_at_floor(record: Record) -> bool:
    weights = record.rounds[-1].weights if record.rounds else {}
    return bool(weights) and effective_sites(weights.values()) < FEWEST_EFFECTIVE_SITES * 1.01


def _fate(record: Record, shares: Shares, name: str) -> tuple[str, bool]:
    row_share, weights = shares.track([name])
    if not weights or (weight := weights[-1]) is None:
        return "It had no part in the last round's mix.", False
    figures = f"It holds {percent(row_share)} of the rows and ended with {percent(weight)} of the weight"
    if weight <= NEGLIGIBLE * row_share:
        return f"{figures}, so it was in effect left out.", False
    why = ""
    if record.settings.federation.weighting == "validation":
        why = ", since scores alone set the weights"
    elif is_at_floor(record):
        why = ", since weight must stay spread over several sites to keep each one's updates hidden"
    is_needed = len(record.sites) <= FEWEST_SITES and record.settings.security.aggregation == "masked"
    advice = "correct its data, or run the study without it" + ", with another site in its place" * is_needed
    return f"{figures}{why}. So it still shapes the model: {advice}.", True
