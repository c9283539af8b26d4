"""Which sites are in a sum, as they get ready, fail, drop out and come back."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hanse.data.schema import DOMINANT_SHARE
from hanse.errors import HanseError, listed
from hanse.federation.messages import ForgottenError, Question
from hanse.federation.requests import Call, Program
from hanse.federation.sites import MissingSiteError
from hanse.learning.gradient.job import Work

SILENT = "It did not answer before the deadline."
OUTWEIGHING_PAIR = 0.99  # Of a sum's weight. Each of two sites with so much learns the other's part.


def outweighing_sites(weights: Mapping[str, float]) -> set[str]:
    """The one site or the two that a sum would be close to, if any."""
    heaviest, total = heapq.nlargest(2, weights, key=weights.__getitem__), sum(weights.values())
    if weights[heaviest[0]] >= DOMINANT_SHARE * total:
        return {heaviest[0]}
    return set(heaviest) if sum(weights[name] for name in heaviest) >= OUTWEIGHING_PAIR * total else set()


def why_missing(absent: Iterable[str], faults: Mapping[str, HanseError]) -> dict[str, str]:
    return {site: faults[site].cause if site in faults else SILENT for site in absent}


class Attendance:
    def __init__(self, question: Question, sites: Mapping[str, float], quorum: int, waits: bool) -> None:
        """`sites` has their weights. Without `waits`, it gives up at the deadline rather than wait for a quorum."""
        self.question = question
        self.offers: dict[str, bytes] = {}  # Of the sites that are ready.
        self.work: dict[str, Work] = {}
        self.is_fixed = False  # The sum may be known over these sites, so it must never be over others.
        self._invited, self._wanted, self._quorum, self._waits = dict(sites), list(sites), quorum, waits
        self.faults: dict[str, HanseError] = {}
        self._to_ask, self._is_training = list(sites), question.training_round() is not None
        self._may_be_replaced = self._is_training and not waits

    @property
    def may_change(self) -> bool:
        return self._may_be_replaced or self._quorum < len(self._invited) or self._wanted != list(self._invited)

    @property
    def enough_to_send(self) -> int | None:
        return None if self._waits and self._quorum == len(self._wanted) else 0

    def insist_on(self, sites: Sequence[str]) -> None:
        self._wanted, self._quorum, self.is_fixed = list(sites), len(sites), True
        self._waits |= self._is_training
        self._to_ask = [site for site in sites if site not in self.offers]
        self.offers = {site: self.offers[site] for site in sites if site in self.offers}

    def assemble(self) -> Program[None]:
        """Until a quorum is ready."""
        while self._to_ask or self._lacking():
            able = [site for site in self._wanted if site not in self.faults]
            lacking = self._lacking()
            if len(able) < len(self.offers) + lacking:
                raise self._fault()
            asked = [site for site in able if site not in self.offers] if lacking else self._to_ask
            self._to_ask = []
            replies = yield Call(self.question, asked, lacking if self._waits else 0)
            sound = self.sound(replies)
            self.offers |= {site: ready.offer for site, ready in sound.items()}
            self.work |= {site: ready.work for site, ready in sound.items() if ready.work is not None}
            if not self._waits and (silent := [site for site in asked if site not in replies]):
                raise MissingSiteError(f"No sum could be made without {listed(silent)}, which did not answer.")
        self.offers = {site: self.offers[site] for site in self._wanted if site in self.offers}

    def _lacking(self) -> int:
        """Beyond the quorum, one more is needed where those missing leave a site or two to outweigh the rest."""
        if len(self.offers) < self._quorum:
            return self._quorum - len(self.offers)
        ready, wanted = ({site: self._invited[site] for site in sites} for sites in (self.offers, self._wanted))
        return int(not outweighing_sites(ready) <= outweighing_sites(wanted))

    def _fault(self) -> HanseError:
        site = next(site for site in self._wanted if site in self.faults)
        # Most sites at fault points to the model. A few must not cost the others their run.
        if self._waits or 2 * len(self.faults) > len(self._wanted):
            return self.faults[site]
        return MissingSiteError(f"No sum could be made without site {site}. {self.faults[site].cause}")

    def all_sent(self, replies: Mapping[str, Any]) -> bool:
        members, sent = list(self.offers), self.sound(replies)
        self.offers = {site: offer for site, offer in self.offers.items() if site in sent}
        return len(sent) == len(members)

    def ask_again(self) -> None:
        """After an attempt that could not be unlocked, when it is unknown who still holds an answer."""
        self.offers, self._to_ask = {}, list(self._wanted)

    def sound(self, replies: Mapping[str, Any]) -> dict[str, Any]:
        """The replies that are not errors. The errors are noted."""
        for site, reply in replies.items():
            if isinstance(reply, ForgottenError):
                self._to_ask.append(site)
            elif isinstance(reply, HanseError):
                self.faults[site] = reply
        return {site: reply for site, reply in replies.items() if not isinstance(reply, HanseError)}

    def missing(self) -> dict[str, str]:
        return why_missing((site for site in self._invited if site not in self.offers), self.faults)
