"""A site's operator at a terminal."""

import sys
import time
from collections.abc import Iterator

from hanse.cli.summaries import disclosure_lines, section
from hanse.cli.terminal import SECONDS_BETWEEN_LOG_LINES, say
from hanse.errors import listed
from hanse.network.joining.consent import Proposal
from hanse.plan.disclosure import who_sees_what
from hanse.plan.synopsis import synopsis


class AtTerminal:
    def __init__(self) -> None:
        self._last_progress = 0.0

    def say(self, line: str) -> None:
        say(line)

    def progress(self, line: str) -> None:
        if time.monotonic() - self._last_progress >= SECONDS_BETWEEN_LOG_LINES:
            self._last_progress = time.monotonic()
            say(line)

    def show(self, proposal: Proposal) -> None:
        say(*_proposal_lines(proposal))

    def confirms(self, question: str) -> bool | None:
        say(f"{question} Type yes or no.")
        answer = sys.stdin.readline() if sys.stdin else ""
        return answer.strip().lower() in ("y", "yes") if answer else None


def _proposal_lines(proposal: Proposal) -> Iterator[str]:
    plan, everything = proposal.plan, sys.maxsize
    yield f"Site {proposal.site} is asked to take part in the study '{plan.settings.name}'."
    yield from section("The study", [f"Sites: {listed(proposal.sites, everything)}.", *synopsis(plan.settings)])
    columns = [f"May be used: {listed(proposal.columns, everything)}."]
    columns += [f"Not used: {listed(proposal.unused_columns, everything)}."] * bool(proposal.unused_columns)
    yield from section("This site's columns", columns)
    yield from disclosure_lines(who_sees_what(plan, len(proposal.sites)))
    for code in {code.digest: code for code in plan.study.code}.values():
        yield f"\nCode that will run here, from {code.file}:\n"
        yield from (f"  | {line.expandtabs()}" for line in code.source.replace("\r\n", "\n").split("\n"))
    yield f"\nFingerprint: {plan.study.fingerprint}\n"
