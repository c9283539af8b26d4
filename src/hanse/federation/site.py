"""A site's side of the protocol."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from hanse.arrays import Named
from hanse.data.schema import FEWEST_SITES
from hanse.errors import ProtocolError, located
from hanse.federation.holdings import Holdings
from hanse.federation.messages import AskOffer, Message, Offers, Question, SumRequest
from hanse.secure.encoding import Layout
from hanse.secure.groups import Bytes
from hanse.secure.interface import Scheme


class Site:
    def __init__(self, holdings: Holdings, scheme: Scheme) -> None:
        self.holdings = holdings
        self._origin = holdings.cohort.train.table.origin
        self._scheme = scheme
        self._sealer = scheme.sealer(holdings.name)
        self._fewest_sites = FEWEST_SITES
        self._last: tuple[type[Question], list[str], Named] | None = None

    def reply(self, message: Message) -> Any:
        with self._located():
            match message:
                case AskOffer():
                    return self._sealer.offer
                case Offers(by_site):
                    self._fewest_sites = min(FEWEST_SITES, len(by_site))
                    return self._sealer.agree(by_site)
                case _:
                    return message.apply(self.holdings)

    def contribute(self, request: SumRequest) -> Iterator[Bytes]:
        with self._located():
            if len(set(request.sites)) < self._fewest_sites:
                raise ProtocolError(f"A sum must cover at least {self._fewest_sites} sites.")
            layout = Layout(request.question.fields(), request.exponents, len(request.sites))
            return self._scheme.seal(self._sealer, request.number, request.sites, layout, self._answer(request))

    def _answer(self, request: SumRequest) -> Named:
        asked = type(request.question), request.sites
        if not request.is_retry:
            self._last = None  # Frees the last answer before the next is made.
            self._last = *asked, request.question.answer(self.holdings)
        if self._last is None or self._last[:2] != asked:
            raise ProtocolError("A sum may be retried only with the same question and the same sites.")
        return self._last[2]

    def _located(self) -> AbstractContextManager[None]:
        return located(site=self.holdings.name, file=self._origin)
