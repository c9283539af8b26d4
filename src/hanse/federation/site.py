"""A site's side of the protocol."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from hanse.data.schema import FEWEST_SITES
from hanse.errors import ProtocolError, located
from hanse.federation.holdings import Holdings
from hanse.federation.messages import ForgottenError, Message, Notice, Question, Ready, SumRequest, Unlock
from hanse.federation.requests import Pin
from hanse.secure.encoding import Answer, Layout
from hanse.secure.interface import Key, Scheme, Sealed


class Notary(Protocol):
    """Vouches for sites' offers, so that the coordinator cannot put its own in their place."""

    def signed(self, offer: bytes) -> bytes: ...
    def verified(self, site: str, signed: bytes) -> bytes: ...


class _InOneProcess:
    def signed(self, offer: bytes) -> bytes:
        return offer

    def verified(self, site: str, signed: bytes) -> bytes:
        return signed


class _Held(NamedTuple):
    round: int | None
    answer: Answer


class Site:
    def __init__(self, holdings: Holdings, scheme: Scheme, roster: Sequence[str], notary: Notary | None = None) -> None:
        self.holdings = holdings
        self.standing: list[Notice[Any]] = []
        self.pin: Pin | None = None  # The last round that this site unlocked. A driver keeps it across restarts.
        federation = holdings.settings.federation
        self.fewest_sites = min(
            max(FEWEST_SITES, federation.quorum or 0), federation.sites_per_round or len(roster), len(roster)
        )
        self._origin = holdings.cohort.train.table.origin
        self._scheme, self._roster, self._notary = scheme, roster, notary or _InOneProcess()
        self._sealer = scheme.sealer(holdings.name)
        self._offer = self._notary.signed(self._sealer.offer)
        self._held: _Held | None = None
        self._sent: tuple[int, Pin] | None = None

    def reply(self, message: Message) -> Any:
        with self._located():
            match message:
                case Question():
                    self._held = self._sent = None  # Frees the last answer before the next is made.
                    message.check(self.holdings)
                    values = message.answer(self.holdings)
                    self._held = _Held(message.training_round(), Answer(message.fields(), values))
                    return Ready(self._offer)
                case Unlock(number):
                    return self._key(number)
                case Notice():
                    return self._heed(message)
            raise ProtocolError("This is no message for a site.")

    def contribute(self, request: SumRequest) -> Sealed:
        with self._located():
            if self._held is None or request.offers.get(self.holdings.name) != self._offer:
                raise ForgottenError("The site has restarted since it was asked.")
            members = sorted(request.offers)
            self._check_members(members, self._held.round)
            offers = {site: self._notary.verified(site, signed) for site, signed in request.offers.items()}
            layout = Layout(self._held.answer.fields, request.exponents, len(members))
            seal = self._sealer.begin(request.number, offers, request.locked)
            self._sent = request.number, Pin(self._held.round or 0, members)
            if self._scheme.hides_single_sites and self._held.round is not None and not request.locked:
                self.pin = self._sent[1]
            return Sealed(self._scheme, layout, self._held.answer, seal)

    def _check_members(self, members: list[str], training_round: int | None) -> None:
        if len(members) < self.fewest_sites:
            raise ProtocolError(f"This site takes part only in sums over at least {self.fewest_sites} sites.")
        if training_round is None and members != sorted(self._roster):
            raise ProtocolError("Statistics, exact fits and metrics must cover all the study's sites.")
        pin = self.pin
        if training_round and pin and training_round <= pin.round and Pin(training_round, members) != pin:
            raise ProtocolError("This round was already summed over other sites.")

    def _key(self, number: int) -> Key:
        if self._sent is None:
            raise ForgottenError("The site has restarted since it sent its part.")
        key = self._sealer.key(number)
        self.pin = self._sent[1]
        return key

    def _heed(self, notice: Notice[Any]) -> Any:
        if notice.is_standing and notice in self.standing:
            return None
        reply = notice.apply(self.holdings)
        if notice.is_standing:
            self.standing.append(notice)
        return reply

    def _located(self) -> AbstractContextManager[None]:
        return located(site=self.holdings.name, file=self._origin)
