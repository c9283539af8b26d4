"""The steps in turn."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hanse.errors import InputError
from hanse.network.identity.invitation import Invitation
from hanse.network.joining.doctor.admission import Admission
from hanse.network.joining.doctor.clock import check_clock
from hanse.network.joining.doctor.data import check_data
from hanse.network.joining.doctor.handshake import Handshake
from hanse.network.joining.doctor.steps import Finding
from hanse.network.joining.doctor.way import Way
from hanse.study.source import Source


def examine(
    invitation: Invitation, source: Source | None, identity: Path | None, addresses: Sequence[str] = ()
) -> Iterator[tuple[str, Finding]]:
    """`addresses` stand in for the invitation's."""
    places = dict.fromkeys(invitation.addresses_to_try(addresses))
    handshake, admission = Handshake(invitation.authority_certificate), Admission(invitation, identity)
    ways: list[Way] = []
    try:
        ways = [Way(address) for address in places]
    except InputError as error:
        yield from ((step, Finding("skipped", "The proxy's setting is not valid.")) for step in ("name", "route"))
        yield "proxy", Finding("FAILED", str(error))
    else:
        for step, check in {"name": Way.check_name, "route": Way.check_route, "proxy": Way.check_proxy}.items():
            finding, ways = _try_each(ways, check)
            yield step, finding

    finding, ways = _try_each(ways, handshake.check)
    if ways:
        verdict, words = admission.check(ways[0].address)
        finding = Finding(verdict, words if verdict == "FAILED" else f"{finding.words} {words}")
    yield "TLS", finding
    yield "clock", check_clock(handshake.clock_lead, invitation.expires if admission.needs_invitation else None)
    yield "data", check_data(source, invitation.site, identity, admission.announcement)


def _try_each(ways: list[Way], check: Callable[[Way], Finding]) -> tuple[Finding, list[Way]]:
    """Also returns the ways that are still open. One is enough, as it is for `hanse join`."""
    if not ways:
        return Finding("skipped", "An earlier step failed."), []
    with ThreadPoolExecutor(len(ways)) as pool:
        findings = dict(zip(ways, pool.map(check, ways), strict=True))
    passed = {way: finding for way, finding in findings.items() if finding.verdict != "FAILED"}
    troubles = " ".join(dict.fromkeys(finding.words for way, finding in findings.items() if way not in passed))
    if not passed:
        return Finding("FAILED", troubles), []
    words = " ".join(dict.fromkeys(finding.words for finding in passed.values()))
    words += f" Another address fails, which does no harm while one works: {troubles}" if troubles else ""
    is_checked = any(finding.verdict == "ok" for finding in passed.values())
    return Finding("ok" if is_checked else "skipped", words), list(passed)
