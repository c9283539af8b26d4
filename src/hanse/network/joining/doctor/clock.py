"""This machine's clock against the coordinator's, and the invitation against both."""

from datetime import UTC, datetime, timedelta

from hanse.network.identity.certificates import now
from hanse.network.joining.doctor.steps import Finding
from hanse.report.formatting import counted

MOST_DIFFERENCE = timedelta(minutes=5)


def check_clock(lead: timedelta | None, invitation_expires: datetime | None) -> Finding:
    findings = [_compare(lead)]
    if invitation_expires is not None:
        expiry = invitation_expires.astimezone(UTC)
        when = f"{expiry:%Y-%m-%d %H:%M} UTC"
        if expiry <= now() - (lead or timedelta()):  # It is the coordinator's clock that decides.
            findings.append(Finding("FAILED", f"The invitation expired at {when}. Ask the coordinator for a new one."))
        else:
            findings.append(Finding("ok", f"The invitation expires at {when}."))
    failures = [words for verdict, words in findings if verdict == "FAILED"]
    return Finding("FAILED" if failures else findings[0].verdict, " ".join(failures or [f.words for f in findings]))


def _compare(lead: timedelta | None) -> Finding:
    if lead is None:
        return Finding("skipped", "The coordinator's time is not known.")
    if abs(lead) <= MOST_DIFFERENCE:
        return Finding("ok", f"This machine is within {_roughly(abs(lead))} of the coordinator.")
    return Finding(
        "FAILED",
        f"This machine is {_roughly(abs(lead))} {'ahead of' if lead > timedelta() else 'behind'} the coordinator. "
        f"If it is not now {now():%Y-%m-%d %H:%M} UTC, set this machine's clock. If it is, the coordinator must set "
        "its own.",
    )


def _roughly(span: timedelta) -> str:
    seconds = span.total_seconds()
    for unit, size in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return counted(round(seconds / size), unit)
    return counted(int(seconds) + 1, "second")
