"""Carries a coordinator's requests to sites in the same process."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from hanse.errors import HanseError
from hanse.federation.messages import Call, Collect, Program, RoundDone
from hanse.federation.site import Site

T = TypeVar("T")


def drive(program: Program[T], sites: Mapping[str, Site], on_round: Callable[[RoundDone], object]) -> T:
    try:
        request = next(program)
        while True:
            try:
                outcome = on_round(request) if isinstance(request, RoundDone) else _carry_out(request, sites)
            except HanseError as error:
                request = program.throw(error)
            else:
                request = program.send(outcome)
    except StopIteration as finished:
        result: T = finished.value
        return result


def _carry_out(request: Call | Collect, sites: Mapping[str, Site]) -> dict[str, Any] | None:
    if isinstance(request, Call):
        return {name: sites[name].reply(request.message) for name in request.sites}
    for name in request.request.sites:
        for block in sites[name].contribute(request.request):
            request.collector.add(name, block)
    return None
