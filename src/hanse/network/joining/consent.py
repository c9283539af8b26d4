"""What a site's operator is shown and asked: the study, and the other sites' keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from hanse.data.schema import FEWEST_SITES
from hanse.errors import InputError, listed
from hanse.network.identity.roster import roster_fingerprint
from hanse.network.joining.memory import Part
from hanse.network.storage import load_json, save_json
from hanse.plan.plan import Plan


@dataclass(frozen=True)
class Proposal:
    plan: Plan
    site: str
    sites: Sequence[str]
    columns: Sequence[str]  # Of this site's file, those that the study may use.
    unused_columns: Sequence[str]
    earlier: Part | None = None  # A run that summed the same data.

    @property
    def exposed_sites(self) -> list[str]:
        """Those in only one of the two runs, if they are so few that the runs' difference would be their own sums."""
        differing = sorted(set(self.sites) ^ set(self.earlier.sites)) if self.earlier else []
        return differing if len(differing) < FEWEST_SITES else []


class Operator(Protocol):
    def say(self, line: str) -> None: ...
    def progress(self, line: str) -> None: ...
    def show(self, proposal: Proposal) -> None: ...

    def confirms(self, question: str) -> bool | None:
        """None if there is no one to ask."""


class _Pins(Struct, frozen=True):
    keys: dict[str, str]


def seek_approval(proposal: Proposal, approved: str | None, operator: Operator) -> None:
    fingerprint = proposal.plan.study.fingerprint
    operator.show(proposal)
    if exposed := proposal.exposed_sites:
        operator.say(
            f"Caution: this site's last run, on the same data, differed only in {listed(exposed)}. Whoever has seen "
            "the sums of both runs can work out theirs."
        )
        if proposal.earlier and proposal.earlier.approved == fingerprint:  # So --approve was given for other sites.
            if not operator.confirms("Take part all the same?"):
                raise InputError("The study's sites have changed, and that is not approved. Confirm it at a terminal.")
            return
    if approved is not None:
        if not _is_same(approved, fingerprint):
            raise InputError(f"The study's fingerprint is {fingerprint}, not the one given with --approve.")
        return
    answer = operator.confirms("Take part in this study?")
    if not answer:
        advice = f" If you approve it, run the command again with --approve {fingerprint}" if answer is None else ""
        raise InputError(f"The study is not approved, so no data were used.{advice}")


def pin_roster(folder: Path, digests: Mapping[str, str], expected: str | None, operator: Operator) -> str:
    """A site's key is trusted when first seen. A change must be confirmed, as it may be the coordinator's doing."""
    fingerprint, path = roster_fingerprint(digests), folder / "roster.json"
    pinned = (load_json(path, _Pins) or _Pins({})).keys
    operator.say(f"Roster of keys: {fingerprint}. Every site should see the same: compare it by phone.")
    if expected is not None and not _is_same(expected, fingerprint):
        raise InputError(f"The roster's fingerprint is {fingerprint}, not the one given with --roster.")
    changed = [site for site, digest in digests.items() if pinned.get(site, digest) != digest]
    if changed and expected is None and not operator.confirms(f"The key of {listed(changed)} has changed. Accept it?"):
        raise InputError(
            f"The key of {listed(changed)} has changed. If that site confirms the roster by phone, run the command "
            f"again with --roster {fingerprint}"
        )
    save_json(path, _Pins({**pinned, **digests}))
    return fingerprint


def _is_same(typed: str, fingerprint: str) -> bool:
    return "".join(filter(str.isalnum, typed.lower())) == fingerprint.replace("-", "")
