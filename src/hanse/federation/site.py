"""A site's side of the protocol."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from hanse.errors import ProtocolError, located
from hanse.federation.holdings import Holdings
from hanse.federation.messages import ForgottenError, Message, Notice, Question, Ready, SumRequest, Unlock
from hanse.federation.post import InOneProcess, Post
from hanse.federation.requests import Pin
from hanse.federation.sizes import smallest_sum
from hanse.secure.encoding import Answer, Fields, Layout
from hanse.secure.interface import Key, Scheme, Sealed
from hanse.secure.members import Members


class _Held(NamedTuple):
    round: int | None
    answer: Answer


class Terms:
    """What every member works out alike from a sum's request. Simulated sites share them."""

    def __init__(self, request: SumRequest, fields: Fields, post: Post | None = None) -> None:
        self.fields = fields
        self.members = Members(request.offers, (post or InOneProcess()).verified)
        self.layout = Layout(fields, request.exponents, len(request.offers), request.flags_only)
        self._covers: tuple[Sequence[str], bool] = (), False

    def covers(self, roster: Sequence[str]) -> bool:
        if self._covers[0] is not roster:
            self._covers = roster, self.members.names == sorted(roster)
        return self._covers[1]


class Site:
    def __init__(
        self,
        holdings: Holdings,
        scheme: Scheme,
        roster: Sequence[str],
        post: Post | None = None,
        secret: bytes | None = None,
    ) -> None:
        self.holdings = holdings
        self.standing: list[Notice[Any]] = []
        self.pin: Pin | None = None  # The last round that this site unlocked. A driver keeps it across restarts.
        self.fewest_sites = smallest_sum(holdings.settings, len(roster))
        self._origin = holdings.cohort.train.table.origin
        self._scheme, holdings.roster = scheme, roster
        self._post = holdings.post = post or InOneProcess(holdings.name)
        self._sealer = scheme.sealer(holdings.name, secret or os.urandom(32))
        self.offer = self._post.signed(self._sealer.offer)
        self._held: _Held | None = None
        self._sent: tuple[int, Pin] | None = None

    def reply(self, message: Message) -> Any:
        with self._located():
            match message:
                case Question():
                    self.prepare(message, message.fields())
                    return Ready(self.offer, self.holdings.work)
                case Unlock(number):
                    return self._key(number)
                case Notice():
                    return self._heed(message)
            raise ProtocolError("This is no message for a site.")

    def prepare(self, question: Question, fields: Fields) -> None:
        with self._located():
            self.forget()  # Frees the last answer before the next is made.
            self.holdings.work = None
            question.check(self.holdings)
            self.hold(question, Answer(fields, question.answer(self.holdings)))

    def hold(self, question: Question, answer: Answer) -> None:
        self._held = _Held(question.training_round(), answer)

    def forget(self) -> None:
        self._held = self._sent = None

    def contribute(self, request: SumRequest, terms: Terms | None = None) -> Sealed:
        with self._located():
            if self._held is None or request.offers.get(self.holdings.name) != self.offer:
                raise ForgottenError("The site has restarted since it was asked.")
            terms = terms or Terms(request, self._held.answer.fields, self._post)
            self._check_members(terms, self._held.round)
            seal, members = self._sealer.begin(request.number, terms.members, request.locked), terms.members.names
            if not request.flags_only:
                self._note_sending(request, members, self._held, terms.layout)
            return Sealed(self._scheme, terms.layout, self._held.answer, seal)

    def _note_sending(self, request: SumRequest, members: list[str], held: _Held, layout: Layout) -> None:
        self._sent = request.number, Pin(held.round or 0, members)
        if held.round is None:
            return
        if self._scheme.hides_single_sites and not request.locked:
            self.pin = self._sent[1]
        if fed_back := [name for name, field in held.answer.fields.items() if field.is_fed_back]:
            unsent = {name: layout.lost_in_rounding(name, held.answer.flat[name]) for name in fed_back}
            self.holdings.carry_unsent(held.round, unsent)

    def _check_members(self, terms: Terms, training_round: int | None) -> None:
        members = terms.members.names
        if len(members) < self.fewest_sites:
            raise ProtocolError(f"This site takes part only in sums over at least {self.fewest_sites} sites.")
        if training_round is None and not terms.covers(self.holdings.roster):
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
