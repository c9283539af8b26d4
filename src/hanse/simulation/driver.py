"""Carries a coordinator's requests to sites in the same process."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from hanse.errors import HanseError
from hanse.federation.messages import Message
from hanse.federation.requests import Call, Collect, Program, RoundDone
from hanse.federation.site import Site

T = TypeVar("T")


def drive(program: Program[T], sites: Mapping[str, Site], on_round: Callable[[RoundDone], object]) -> T:
    outcome: object = None
    while True:
        try:
            request = program.send(outcome)
        except StopIteration as finished:
            result: T = finished.value
            return result
        match request:
            case Call():
                outcome = {name: _reply(sites[name], request.message) for name in request.sites}
            case Collect():
                outcome = {name: _collect(name, sites[name], request) for name in request.request.offers}
            case RoundDone():
                outcome = on_round(request)


def _reply(site: Site, message: Message) -> Any:
    try:
        return site.reply(message)
    except HanseError as error:
        return error


def _collect(name: str, site: Site, collect: Collect) -> HanseError | None:
    try:
        for index, block in enumerate(site.contribute(collect.request)):
            collect.collector.add(name, index, block)
    except HanseError as error:
        return error
    return None
