"""The section on suspects and on the weights over the rounds: a strip for each site."""

from dataclasses import dataclass
from itertools import groupby

from hanse.learning.weighting.trust import verdict_round
from hanse.report import corruption, suspects
from hanse.report.formatting import counted
from hanse.report.record import Record
from hanse.report.sections import MOST_POINTS, Context, spread
from hanse.report.shares import Shares, Track

MOST_STRIPS, MOST_SUSPECT_STRIPS, MOST_CARDS = 16, 10, 20
HEIGHT, HEADROOM = 100, 1.15


@dataclass(frozen=True)
class Strip:
    label: str
    is_suspect: bool
    row_share: float
    last: float | None
    area: str  # An SVG path, one unit wide for each round.
    level: float  # Where the share of the rows lies.


def weights(record: Record) -> Context | None:
    rounds = spread([done for done in record.rounds if done.weights], MOST_POINTS)
    verdict, simulated = suspects.verdict(record), corruption.sentences(record)
    if not (rounds or verdict or simulated):
        return None
    shares, is_learned = Shares(record, rounds), record.settings.federation.weighting == "learned"
    tracks = {name: shares.track([name]) for name, share in shares.of_rows.items() if share and rounds}
    kept = {name: _kept(track) for name, track in tracks.items()}
    # At the floor, a trusted site that is large is cut down too.
    is_doubt = is_learned and not suspects.is_at_floor(record)
    return {
        "verdict": verdict,
        "cards": suspects.suspects(record)[:MOST_CARDS],
        "simulated": simulated,
        "doubted": [name for name in kept if is_doubt and kept[name] < 0.5 and name not in record.suspects],
        "rounds": [done.number for done in rounds],
        "verdict_round": verdict_round(record.settings.training.rounds) if is_learned else None,
        "strips": _strips(record, shares, tracks, kept),
        "height": HEIGHT,
        "is_grouped": len(tracks) > MOST_STRIPS,
        "has_gaps": any(None in track.weights for track in tracks.values()),
    }


def _kept(track: Track) -> float:
    """Its latest weight, as a multiple of its share of the rows."""
    return next((weight / track.row_share for weight in reversed(track.weights) if weight is not None), 1.0)


def _strips(record: Record, shares: Shares, tracks: dict[str, Track], kept: dict[str, float]) -> list[Strip]:
    if len(tracks) <= MOST_STRIPS:
        return [_strip(name, name in record.suspects, track) for name, track in tracks.items()]
    ranked = sorted(tracks, key=lambda name: (name != record.site, round(kept[name], 2)))
    named = [name for name in ranked if name in record.suspects]
    others = [name for name in ranked if name not in record.suspects]
    room = MOST_STRIPS - 2 - min(len(named), MOST_SUSPECT_STRIPS)
    strips = []
    for names, most, is_suspect in ((named, MOST_SUSPECT_STRIPS, True), (others, room, False)):
        strips += [_strip(name, is_suspect, tracks[name]) for name in names[:most]]
        if rest := names[most:]:
            strips.append(_strip(counted(len(rest), "other site"), is_suspect, shares.track(rest)))
    return strips


def _strip(label: str, is_suspect: bool, track: Track) -> Strip:
    scale = HEIGHT / HEADROOM / max([track.row_share, *filter(None, track.weights)])
    # A weight of nothing keeps a hairline, to tell it from a round that the site was not in.
    heights = [0 if weight is None else max(round(weight * scale), 3) for weight in track.weights]
    steps = "".join(f"V{HEIGHT - height}h{len(list(run))}" for height, run in groupby(heights))
    level = round(HEIGHT - track.row_share * scale, 1)
    return Strip(label, is_suspect, track.row_share, track.weights[-1], f"M0 {HEIGHT}{steps}V{HEIGHT}z", level)
