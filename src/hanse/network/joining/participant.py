"""One site in one approved run: it heeds each command, logs what it will send, and sends it."""

import contextlib
import hashlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from hanse.errors import HanseError, ProtocolError
from hanse.federation.gradient.commit import Commit, TrainAlone
from hanse.federation.gradient.reviews import OfSomeSites
from hanse.federation.gradient.showing import Shown
from hanse.federation.gradient.train import Train
from hanse.federation.messages import ForgottenError, Message, Question, SumRequest, Unlock
from hanse.federation.site import Site
from hanse.files import StorageError
from hanse.network import wire
from hanse.network.identity import certificates
from hanse.network.identity.roster import Correspondence, key_digests
from hanse.network.identity.site import SiteIdentity
from hanse.network.joining.connection import UnreachableError
from hanse.network.joining.consent import Operator, pin_roster
from hanse.network.joining.log import Entry, Log
from hanse.network.joining.mailbox import MOST_COMMAND_BYTES, Mailbox, RunIsOverError
from hanse.network.joining.memory import Memory
from hanse.network.protocol import PURPOSES, Command, Failure, Finish, Greet, Letters, Standing, Stop, Version
from hanse.plan.plan import Plan
from hanse.report.assembly import own_record, trained_model
from hanse.report.record import Record
from hanse.report.result import Result
from hanse.secure.groups import Bytes
from hanse.secure.interface import Sealed

SECONDS_FOR_LAST_REPLY = 30.0
MOST_BYTES_HELD = 1 << 20  # A larger message is hashed as it goes, and its hash logged afterwards.


@dataclass
class Participant:
    plan: Plan
    site: Site
    sites: list[str]
    identity: SiteIdentity
    correspondence: Correspondence
    mailbox: Mailbox
    memory: Memory
    log: Log
    operator: Operator
    out: Path
    data_digest: str
    expected_roster: str | None

    def __post_init__(self) -> None:
        self._standing, self._roster = Version("", 0), ""
        self._digests: dict[str, str] = {}
        self._question: Entry | None = None  # What the log will say of the answer that is held.
        self._notes_said: set[str] = set()
        self._catching_up, self._training = threading.Lock(), threading.Lock()

    def take_next_command(self) -> Record | None:
        """The site's record, once the run has ended, without the notes that the operator has seen."""
        command = self.mailbox.next_command()
        if command is None:
            return None
        message = command.message
        if isinstance(message, Stop):
            self._send_last_reply(message)
            raise HanseError(f"The coordinator stopped the run. {message.cause}")
        is_current, standing = self._standing_for(command, self.mailbox)
        if not is_current:
            return None
        if isinstance(message, Finish):
            return self._finish(message, standing)
        if isinstance(message, TrainAlone):
            raise ProtocolError("The coordinator sent a job as a command.")
        outcome = self._outcome(message, standing)
        with self._catching_up:
            self._say_notes()
        if isinstance(outcome, HanseError):
            self._send_failure(outcome, self.mailbox)
            return None
        self.memory.keep(self.site, self.data_digest if isinstance(outcome, Sealed) else self.memory.part.data)
        if isinstance(message, SumRequest):
            self._send_sum(message, outcome)
        else:
            entry, body = self._entry(message, outcome), wire.to_bytes(outcome)
            is_routine = isinstance(message, Question)
            del command, message  # A model's worth of memory, which the next command may need.
            self.log.add(_of_bytes(entry, body), durably=not is_routine)
            self.mailbox.reply(body)
        return None

    def take_next_job(self, mailbox: Mailbox) -> None:
        """In a thread of its own, so that the site answers commands while it trains."""
        mailbox.most_bytes = self.mailbox.most_bytes
        if (command := mailbox.next_command()) is None:
            return
        is_current, standing = self._standing_for(command, mailbox)
        if not is_current:
            return
        if not isinstance(job := command.message, TrainAlone):
            raise ProtocolError("The coordinator sent a command as a job.")
        with self._training:
            if self.site.holdings.is_called_off:
                return
            outcome = self._outcome(job, standing)
            if self.site.holdings.is_called_off:
                return
            if not isinstance(outcome, HanseError):
                self.memory.keep_finished(self.site)
                self.operator.progress(f"Trained in round {job.round} of {self.plan.settings.training.rounds}")
                self.log.add(_of_bytes(self._entry(job, outcome), wire.to_bytes(outcome)))
        if isinstance(outcome, HanseError):
            self._send_failure(outcome, mailbox)
        else:
            mailbox.reply(wire.to_bytes(outcome))

    def call_off_training(self) -> None:
        """Returns once no job is under way. None begins afterwards."""
        self.site.holdings.is_called_off = True
        with self._training:
            pass

    def _standing_for(self, command: Command, mailbox: Mailbox) -> tuple[bool, Standing | None]:
        """Whether the command still holds, and what the site must learn before it."""
        if command.standing == self._standing:
            return True, None
        standing = mailbox.standing()
        if standing.version.notices != command.standing.notices:  # The coordinator has moved on, or is starting again.
            mailbox.put_back()
            return False, None
        with self._catching_up:
            self._accept_roster(standing)
        return True, standing

    def _accept_roster(self, standing: Standing) -> None:
        if sorted(standing.certificates) != sorted(self.sites):
            raise ProtocolError("The roster does not hold the approved study's sites.")
        authority = self.identity.authority
        keys = {site: certificates.site_key(own, site, authority) for site, own in standing.certificates.items()}
        digests = key_digests(standing.certificates)
        if digests[self.identity.site] != certificates.key_digest(self.identity.certificate):
            raise ProtocolError("The roster holds another key for this site than its own.")
        if digests != self._digests:
            self._roster = pin_roster(self.identity.folder, digests, self.expected_roster, self.operator)
            self._digests, self.correspondence.keys = digests, keys

    def _catch_up(self, standing: Standing | None) -> None:
        if standing is not None:
            with self._catching_up:
                for notice in standing.notices:
                    self.site.reply(notice)
                self._standing = standing.version
                self._say_notes()

    def _say_notes(self) -> None:
        """As they arise, so that the operator can stop the run before it trains on faulty data."""
        for note in self.site.holdings.notes:
            if note not in self._notes_said:
                self._notes_said.add(note)
                self.operator.say(f"Note, for this site only: {note}")

    def _outcome(self, message: Message, standing: Standing | None) -> Any:
        """Or the error that the coordinator is to hear of."""
        try:
            self._catch_up(standing)
            self.mailbox.most_bytes = MOST_COMMAND_BYTES + self._most_models() * self.site.holdings.model_bytes
            match message:
                case Greet():
                    return {other: self.correspondence.seal(other, self._letter()) for other in self._others()}
                case Letters(sealed):
                    return self._read_letters(sealed)
                case SumRequest():
                    return self.site.contribute(message)
            return self.site.reply(message)
        except (StorageError, MemoryError):
            raise
        except HanseError as error:
            return error
        except Exception as error:  # Such as arrays whose shapes do not go together.
            return ProtocolError("The site could not work out its answer.", evidence=repr(error))

    def _most_models(self) -> int:
        return 4 + len(self.sites) * (self.plan.settings.federation.weighting == "validation")

    def _others(self) -> list[str]:
        return [site for site in self.sites if site != self.identity.site]

    def _letter(self) -> bytes:
        return f"{self.plan.study.fingerprint} {self._roster}".encode()

    def _read_letters(self, sealed: dict[str, dict[str, bytes]]) -> None:
        for other in self._others():
            if self.correspondence.unseal(other, sealed.get(other, {}).get(self.identity.site, b"")) != self._letter():
                raise ProtocolError(f"Site {other} was shown another study, or another roster of keys.")

    def _entry(self, message: Message, outcome: Any) -> Entry:
        what = PURPOSES[type(message)]
        if isinstance(message, Greet):
            return Entry(what=what, readable_by="each letter's recipient", content=self._letter().decode())
        if isinstance(outcome, Shown):
            readers = f"the sites {', '.join(outcome.parcel.keys)}" if outcome.parcel else "the coordinator"
            return Entry(what=what, readable_by=readers, content=msgspec.to_builtins(outcome.work))
        if not isinstance(message, Question):
            content = None if isinstance(message, Unlock) else msgspec.to_builtins(outcome)
            return Entry(what=what, readable_by="the coordinator", content=content)
        if isinstance(message, Commit):
            what = f"{what}, commit {message.number}"
        elif isinstance(message, Train):
            what = f"{what}, round {message.round}"
            self.operator.progress(f"Trained round {message.round} of {self.plan.settings.training.rounds}")
        if isinstance(message, OfSomeSites) and message.counted is not None:
            what = f"{what}, in which only {', '.join(message.counted)} count"
        shapes = {name: field.shape for name, field in message.fields().items()}
        brief = shapes if len(shapes) <= 20 else {"arrays": len(shapes)}
        self._question = Entry(what=what, content=brief)
        ready, work = "That an answer is ready, with a public key", msgspec.to_builtins(outcome.work)
        return Entry(what=ready, readable_by="the coordinator and the sites", content=work)

    def _send_sum(self, request: SumRequest, sealed: Sealed) -> None:
        assert self._question is not None
        readers = (
            "no one: it is masked, and only the sum can be read"
            if self.plan.scheme.hides_single_sites
            else "the coordinator"
        )
        entry = replace(self._question, readable_by=readers, sites=list(request.offers), size=sealed.size_from(0))
        if request.flags_only:
            entry = replace(entry, what="Flags that show the size of the change to the model", content=None)
        if entry.size <= MOST_BYTES_HELD:
            blocks = list(sealed)
            self.log.add(_of_bytes(entry, b"".join(blocks)))
            return self.mailbox.upload(lambda start: b"".join(blocks[start:]), sealed.size_from)

        digest, hashed = hashlib.sha256(), 0

        def blocks_from(start: int) -> Iterator[Bytes]:
            nonlocal hashed
            for index, block in enumerate(sealed.blocks_from(start), start):
                if index == hashed:
                    digest.update(block)
                    hashed += 1
                yield block

        self.log.add(entry)
        self.mailbox.upload(blocks_from, sealed.size_from)
        self.log.add(Entry(what=f"The hash of the {hashed} blocks just sent", sha256=digest.hexdigest()), durably=False)
        return None

    def _send_failure(self, error: HanseError, mailbox: Mailbox) -> None:
        if not isinstance(error, ForgottenError):
            self.operator.say(f"This site cannot answer: {error}")
        failure = Failure.of(error)
        body = wire.to_bytes(failure)
        self.log.add(
            _of_bytes(Entry(what="An error", readable_by="the coordinator and the sites", content=failure.cause), body)
        )
        mailbox.reply(body, is_failure=True)

    def _finish(self, finish: Finish, standing: Standing | None) -> Record:
        self.call_off_training()
        self._catch_up(standing)
        holdings, record = self.site.holdings, finish.record
        if (record.settings, record.schema) != (
            self.plan.settings,
            holdings.prepared.schema,
        ) or holdings.name not in record.sites:
            raise ProtocolError("The results are not those of the approved study.")
        own = own_record(holdings, finish.weights, record.sites[holdings.name].weight)
        record = replace(record, site=holdings.name, sites=record.sites | {holdings.name: own})
        own_weights = {holdings.name: holdings.prepared.learner.own_weights(finish.weights)}
        if moved_to := Result(record, trained_model(self.plan, record, finish.weights, own_weights)).save(self.out):
            self.operator.say(f"The run that was in this folder is now in {moved_to}.")
        self.memory.note(is_finished=True)
        self._send_last_reply(finish)
        unsaid = replace(own, notes=[note for note in own.notes if note not in self._notes_said])
        return replace(record, sites=record.sites | {holdings.name: unsaid})

    def _send_last_reply(self, message: Finish | Stop) -> None:
        body = wire.to_bytes(None)
        self.log.add(_of_bytes(Entry(what=PURPOSES[type(message)], readable_by="the coordinator"), body))
        with contextlib.suppress(UnreachableError, RunIsOverError):  # It may have heard, and gone.
            while not self.mailbox.reply(body, seconds=SECONDS_FOR_LAST_REPLY):
                # A coordinator that has restarted posts the command anew, and waits for a reply to that one.
                again = self.mailbox.next_command(SECONDS_FOR_LAST_REPLY)
                if again is None or type(again.message) is not type(message):
                    return


def _of_bytes(entry: Entry, body: bytes) -> Entry:
    return replace(entry, size=len(body), sha256=hashlib.sha256(body).hexdigest())
