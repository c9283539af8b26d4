"""`hanse join`: one site's part in a study, from its invitation to the final model."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct

from hanse.data.partition import own_rows
from hanse.data.sample import read_source
from hanse.data.selection import is_used
from hanse.errors import InputError, ProtocolError, located
from hanse.federation.holdings import Holdings
from hanse.federation.site import Site
from hanse.network import wire
from hanse.network.identity.invitation import read_invitation
from hanse.network.identity.roster import Correspondence
from hanse.network.identity.site import SiteIdentity
from hanse.network.joining.connection import Connection, UnreachableError
from hanse.network.joining.consent import Operator, Proposal, seek_approval
from hanse.network.joining.enrolment import keep_enrolled, renew_if_due
from hanse.network.joining.jobs import Jobs
from hanse.network.joining.limits import LIMITS_FILE, Limits, read_limits
from hanse.network.joining.log import Entry, Log
from hanse.network.joining.mailbox import Mailbox, RunIsOverError
from hanse.network.joining.memory import Memory, digest_of
from hanse.network.joining.participant import Participant
from hanse.network.protocol import PROTOCOL, Announcement
from hanse.network.storage import only_process
from hanse.plan.plan import Plan
from hanse.report.record import Record
from hanse.study.source import Source
from hanse.study.study import Study
from hanse.study.trust import trust
from hanse.version import VERSION

SECONDS_TO_LOOK_FOR_ANOTHER_RUN = 3.0


@dataclass(frozen=True)
class Joining:
    invitation: Path
    source: Source
    out: Path
    approve: str | None = None
    roster: str | None = None
    identity: Path | None = None
    limits: Path | None = None
    addresses: list[str] = field(default_factory=list)  # In place of the invitation's.

    @property
    def identity_folder(self) -> Path:
        return self.identity or self.out / "identity"


class _Release(Struct):
    protocol: int
    version: str


def join(how: Joining, operator: Operator) -> Record | None:
    """None if the run that this folder took part in had already ended."""
    invitation = read_invitation(how.invitation)
    for path in filter(None, (how.source.file, how.source.test_file)):
        if not (path.is_file() or path.is_dir()):
            raise InputError("The file does not exist.", site=invitation.site, file=str(path))
    standing_limits = how.identity_folder / LIMITS_FILE
    limits = read_limits(how.limits or standing_limits) if how.limits or standing_limits.exists() else Limits()
    addresses = invitation.addresses_to_try(how.addresses)

    with ExitStack() as stack:
        stack.enter_context(only_process(how.out))
        identity, memory = SiteIdentity(how.identity_folder, invitation), Memory(how.out / "state")
        connection = stack.enter_context(closing(Connection(addresses, identity.tls(), operator.say)))
        keep_enrolled(identity, connection)
        log = stack.enter_context(closing(Log(how.out, identity)))
        while True:
            try:
                announcement = fetch_announcement(
                    connection, SECONDS_TO_LOOK_FOR_ANOTHER_RUN if memory.part.is_finished else None
                )
            except UnreachableError:
                return None
            if announcement.run == memory.part.run and memory.part.is_finished and announcement.is_delivered:
                return None
            try:
                participant = _prepare(how, announcement, identity, connection, limits, memory, log, operator)
                with closing(Jobs(participant, addresses, announcement.run)) as jobs:
                    while (record := participant.take_next_command()) is None:
                        jobs.check()
                        renew_if_due(identity, connection)
                return record
            except RunIsOverError:
                operator.say("The coordinator has begun a new run.")


def fetch_announcement(connection: Connection, seconds: float | None) -> Announcement:
    body = connection.persist(lambda: connection.fetch("GET", "/study"), seconds)
    release = wire.decode(body, _Release)
    if (release.protocol, release.version.split(".")[:2]) != (PROTOCOL, VERSION.split(".")[:2]):
        raise InputError(
            f"The coordinator runs Hanse {release.version[:40]} and this site {VERSION}. Install the same."
        )
    announcement: Announcement = wire.decode(body, Announcement)
    return announcement


def plan_for(announcement: Announcement, site: str) -> Plan:
    """No code of the study's runs here."""
    named, sites = announcement.settings.sites, announcement.sites
    if site not in sites or len(set(sites)) != len(sites) or (named and named != sites):
        raise ProtocolError("The coordinator's list of sites does not match its study.")
    plan = Plan(Study.agreed(announcement.settings, announcement.model_code, announcement.loss_code), is_one_sites=True)
    plan.check_site_count(len(sites))
    return plan


def read_holdings(plan: Plan, site: str, source: Source) -> Holdings:
    with located(site=site):
        sample, test_sample = read_source(source, plan.settings)
    column = plan.settings.simulation.site_column
    return plan.holdings(site, own_rows(sample, column, site), test_sample and own_rows(test_sample, column, site))


def _prepare(
    how: Joining,
    announcement: Announcement,
    identity: SiteIdentity,
    connection: Connection,
    limits: Limits,
    memory: Memory,
    log: Log,
    operator: Operator,
) -> Participant:
    name, sites, run = identity.site, announcement.sites, announcement.run
    plan = plan_for(announcement, name)
    limits.check_study(plan, len(sites))
    holdings = read_holdings(plan, name, how.source)
    linked = dict.fromkeys(path for part in holdings.cohort if part.images for path in part.images.linked_files)
    data_digest = digest_of(how.source.file, how.source.test_file, linked=list(linked))
    columns = holdings.cohort.train.table.names
    limits.check_columns(plan, columns)

    if (memory.part.approved, memory.part.sites, memory.part.run) != (
        plan.study.fingerprint,
        sites,
        run,
    ) or how.approve is not None:
        used = [column for column in columns if is_used(column, plan.settings)]
        unused, earlier = [column for column in columns if column not in used], memory.earlier_run(data_digest)
        seek_approval(Proposal(plan, name, sites, used, unused, earlier), how.approve, operator)
    with located(site=name, file=str(how.source.file)):
        memory.enter(run, data_digest)
    memory.note(approved=plan.study.fingerprint, sites=sites)
    for code in plan.study.code:
        trust(code)
    if announcement.log_head and not log.holds(announcement.log_head):
        operator.say("The coordinator has seen entries of this site's log that are no longer in it.")
        log.note_gap()
    log.add(
        Entry(
            what=f"Approved the study '{plan.settings.name}'",
            content={"fingerprint": plan.study.fingerprint, "sites": sites, "run": run},
        )
    )

    correspondence = Correspondence(name, identity.key, run, plan.study.fingerprint)
    site = Site(holdings, plan.scheme, sites, correspondence)
    site.fewest_sites = max(site.fewest_sites, limits.fewest_sites)
    memory.restore(site)
    mailbox = Mailbox(connection, run, name, lambda: log.durable_head)
    operator.say("Approved. Waiting for the other sites.")
    return Participant(
        plan, site, sites, identity, correspondence, mailbox, memory, log, operator, how.out, data_digest, how.roster
    )
