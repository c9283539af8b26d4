"""Carries a coordinator's requests to real sites, and stores what it commits."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from hanse.errors import HanseError, listed
from hanse.federation.coordinator import coordinate
from hanse.federation.costs import Accounts
from hanse.federation.messages import Message, Notice
from hanse.federation.remote import NUMBERS_PER_START, RemoteSites
from hanse.federation.requests import Await, Call, Collect, Program, Request, RoundDone, Snapshot, Start, ToSites
from hanse.federation.survey import AdoptSchema
from hanse.files import StorageError
from hanse.network.identity.authority import Authority
from hanse.network.identity.roster import roster_fingerprint
from hanse.network.protocol import PROTOCOL, Announcement, Finish, Greet, Letters, Standing, Stop, Version
from hanse.network.serving.board import SECONDS_BETWEEN_REMINDERS, Board
from hanse.network.serving.bookkeeper import Bookkeeper
from hanse.network.serving.checkpoint import Checkpoint, Ending
from hanse.plan.plan import Plan
from hanse.report.assembly import coordinators_record
from hanse.report.record import Round
from hanse.study.code import Code
from hanse.version import VERSION

SECONDS_TO_SAY_STOP = 10.0

T = TypeVar("T")


class Driver:
    def __init__(self, plan: Plan, authority: Authority, checkpoint: Checkpoint, say: Callable[[str], None]) -> None:
        run = checkpoint.run
        self.plan, self.authority, self.sites = plan, authority, run.sites
        self.board = Board(run.id, run.sites, run.starts * NUMBERS_PER_START, plan.settings.federation.deadline, say)
        self.rounds = checkpoint.rounds()
        self.stage = "Waiting for the sites to join"
        self.planned_rounds = None if plan.prefers_exact_fit else plan.settings.training.rounds
        self._checkpoint, self._say = checkpoint, say
        self._notices: list[Notice[Any]] = []
        for site, head in checkpoint.log_heads().items():
            self.board.presence[site].log_head = head

    def announcement(self, site: str) -> Announcement:
        study = self.plan.study
        model, loss = (own if isinstance(own, Code) else None for own in (study.own_model, study.own_loss))
        head = self.board.presence[site].log_head
        return Announcement(
            PROTOCOL,
            VERSION,
            self.board.run,
            self.sites,
            study.settings,
            model,
            loss,
            head,
            site in self._checkpoint.run.delivered,
        )

    def standing(self) -> Standing:
        members = self.authority.register.members
        certificates = {site: own for site in self.sites if site in members and (own := members[site].certificate)}
        return Standing(self._version(), certificates, self._notices)

    async def train(self, enrolled: asyncio.Event) -> Ending:
        if (ending := self._checkpoint.ending()) is None:
            await self._wait_for_enrolment(enrolled)
            try:
                ending = await self._train()
            except HanseError as error:
                if not isinstance(error, StorageError):
                    await self._stop(error)
                raise
            await asyncio.to_thread(self._checkpoint.end, ending)
        self._notices = ending.standing
        return ending

    async def deliver(self, finish: Finish) -> list[str]:
        """Returns the sites that did not confirm having the model."""
        self.stage, checkpoint = "Sending the model to the sites", self._checkpoint
        self.board.jobs.clear()  # Or the reply to a job would pass for a receipt.
        self.board.on_reply = lambda site, *_: checkpoint.note(delivered=[*checkpoint.run.delivered, site])
        await self._post(finish, [site for site in self.sites if site not in checkpoint.run.delivered], 0)
        checkpoint.store_log_heads(self._log_heads())
        return [site for site in self.sites if site not in checkpoint.run.delivered]

    async def _wait_for_enrolment(self, enrolled: asyncio.Event) -> None:
        reminded = time.monotonic()
        while awaited := [site for site in self.sites if not self._is_admitted(site)]:
            if time.monotonic() - reminded >= SECONDS_BETWEEN_REMINDERS:
                self._say(f"Waiting for {listed(awaited)} to join.")
                reminded = time.monotonic()
            enrolled.clear()
            with contextlib.suppress(TimeoutError):  # A certificate may also be issued by another process.
                await asyncio.wait_for(enrolled.wait(), 1)
        self._say(f"Roster of keys: {roster_fingerprint(self._keys())}")

    async def _train(self) -> Ending:
        if not self._checkpoint.has_begun:
            await self._greet()
        self.stage = "Agreeing on the features"
        past, books = await asyncio.to_thread(self._checkpoint.past)
        sites = RemoteSites(self.sites, self.plan.scheme, past, may_drop_out=True)
        accounts = Accounts(self.sites, self.plan.settings.simulation, is_timed=True, books=books)
        self._notices = sites.standing
        outcome = await self._drive(coordinate(self.plan, sites), accounts)
        self.stage = "Writing the results"
        rounds = [self.rounds[number] for number in sorted(self.rounds) if number <= outcome.fit.rounds]
        record = coordinators_record(self.plan, outcome, rounds, accounts.costs())
        heads = self._log_heads()
        record = replace(record, sites={name: replace(own, log_head=heads[name]) for name, own in record.sites.items()})
        return Ending(Finish(record, outcome.fit.weights), sites.standing)

    async def _greet(self) -> None:
        letters = _without_errors(await self._post(Greet(), self.sites, None))
        _without_errors(await self._post(Letters(letters), self.sites, None))

    async def _drive(self, program: Program[T], accounts: Accounts) -> T:
        began = time.perf_counter() - max((done.seconds for done in self.rounds.values()), default=0.0)
        bookkeeper = Bookkeeper(accounts, self.board)

        def advance(outcome: object) -> ToSites | StopIteration:
            """In a thread, up to the next request that needs the sites."""
            try:
                request: Request = program.send(outcome)
                while not isinstance(request, ToSites):
                    self._keep(request, time.perf_counter() - began, accounts)
                    request = next(program)
            except StopIteration as finished:
                return finished
            return request

        outcome = None
        while not isinstance(request := await asyncio.to_thread(advance, outcome), StopIteration):
            with bookkeeper.entering(request):
                outcome = await self._carry_out(request)
            del request
        result: T = request.value
        return result

    async def _carry_out(self, request: ToSites) -> object:
        if any(isinstance(notice, AdoptSchema) for notice in self._notices):
            self.stage = "Training"
        match request:
            case Call(message, sites, enough):
                return await self._post(message, sites, enough)
            case Collect(asked, collector, enough):
                return await self.board.post(asked, self._version(), list(asked.offers), enough, collector)
            case Start(job, steps):
                self.board.start(job, self._version(), list(steps))
            case Await():
                return await self.board.wait_for_jobs(request)
        return None

    def _keep(self, request: Any, seconds: float, accounts: Accounts) -> None:
        if isinstance(request, Snapshot):
            self._checkpoint.store_snapshot(request, accounts.books)
            return self._checkpoint.store_log_heads(self._log_heads())
        if not isinstance(request, RoundDone):
            return self._checkpoint.store(request)
        self.planned_rounds = request.rounds
        done = Round(request.number, seconds, request.scores, request.missing, accounts.total(), request.shares)
        earlier = self.rounds.get(done.number)
        if earlier is None or (done.scores and not earlier.scores):
            self._checkpoint.add_round(done)
            self.rounds[done.number] = done
            self._say(request.describe())
        return None

    async def _post(self, message: Message, sites: Sequence[str], enough: int | None) -> dict[str, Any]:
        return await self.board.post(message, self._version(), sites, enough)

    async def _stop(self, error: HanseError) -> None:
        """Tell the sites why. Rounds already trained stay, in case the cause can be mended."""
        self._checkpoint.note(has_failed=not self._checkpoint.has_trained)
        self.board.deadline = min(self.board.deadline, SECONDS_TO_SAY_STOP)
        cause = f"Site {error.site}: {error.cause}" if error.site else error.cause
        await self._post(Stop(cause), self.sites, 0)

    def _is_admitted(self, site: str) -> bool:
        """A run that has begun treats a revoked site as missing."""
        return site in self._keys() and (
            self._checkpoint.has_begun or not self.authority.register.members[site].revoked
        )

    def _keys(self) -> dict[str, str]:
        members = self.authority.register.members
        return {site: key for site in self.sites if site in members and (key := members[site].key)}

    def _version(self) -> Version:
        return Version(roster_fingerprint(self._keys()), len(self._notices))

    def _log_heads(self) -> dict[str, str]:
        return {site: presence.log_head for site, presence in self.board.presence.items()}


def _without_errors(replies: dict[str, Any]) -> dict[str, Any]:
    for reply in replies.values():
        if isinstance(reply, HanseError):
            raise reply
    return replies
