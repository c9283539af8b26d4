"""Sites that are reached through a driver, with every answer in a secure sum."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from hanse.arrays import Named
from hanse.data.schema import FEWEST_SITES
from hanse.errors import HanseError, InputError, ProtocolError
from hanse.federation.attendance import Attendance
from hanse.federation.messages import Notice, Question, SumRequest, Unlock
from hanse.federation.requests import Call, Collect, Pin, Program, Snapshot, Step
from hanse.federation.sites import Gathered, GivenUp, MissingSiteError, Sites
from hanse.secure.encoding import Layout
from hanse.secure.interface import Collector, Scheme
from hanse.secure.members import Members

MOST_SCALE_ATTEMPTS = 30
NUMBERS_PER_START = 1 << 40

T = TypeVar("T")


@dataclass
class Past:
    """What a driver stored before it was last stopped."""

    starts: int = 0
    steps: deque[Step] = field(default_factory=deque)
    snapshot: Snapshot | None = None
    pin: Pin | None = None


class RemoteSites(Sites):
    """Unless sites `may_drop_out`, sums need no locks and only snapshots are offered for storing."""

    def __init__(self, names: Sequence[str], scheme: Scheme, past: Past, may_drop_out: bool) -> None:
        self.names = list(names)
        self.counts = {}
        self.fewest_sites = min(FEWEST_SITES, len(names))
        self.standing: list[Notice[Any]] = []
        self._scheme, self._is_fallible, self._past = scheme, may_drop_out, past
        self._last_number = self._past.starts * NUMBERS_PER_START  # So no number is used twice.
        self._exponents: dict[str, dict[str, int]] = {}  # Scales that fitted, by kind of question.
        self._in_rounds = False

    def tell(self, notice: Notice[T]) -> Program[dict[str, T]]:
        kind = type(notice).__name__
        if notice.is_standing:
            self.standing.append(notice)
        if step := self._retraced(kind):
            return {name: msgspec.convert(reply, notice.reply_type()) for name, reply in step.replies.items()}
        arrived = yield Call(notice, self.names, 0 if self._in_rounds else None)
        replies = {name: arrived[name] for name in self.names if name in arrived}
        for reply in replies.values():
            if isinstance(reply, HanseError):
                raise reply
        if self._is_fallible and not self._in_rounds:
            yield Step(kind, replies=replies)
        return replies

    def sum(self, question: Question) -> Program[Named]:
        kind = type(question).__name__
        if step := self._retraced(kind):
            self._exponents[kind] = step.exponents
            return step.totals
        everyone = dict.fromkeys(self.names, 1.0)
        totals = yield from self._secure_sum(Attendance(question, everyone, len(everyone), not self._in_rounds))
        if self._is_fallible and not self._in_rounds:
            yield Step(kind, totals, self._exponents[kind])
        return totals

    def gather(self, question: Question, sites: Mapping[str, float], quorum: int) -> Program[Gathered]:
        attendance = Attendance(question, sites, quorum, waits=True)
        totals = yield from self._secure_sum(attendance)
        return Gathered(totals, list(attendance.offers), attendance.missing(), attendance.work)

    def ask(
        self, notice: Notice[T], sites: Sequence[str], quorum: int, fault_in: Callable[[T], HanseError | None]
    ) -> Program[tuple[dict[str, T], dict[str, HanseError]]]:
        sound: dict[str, T] = {}
        faults: dict[str, HanseError] = {}
        while True:
            silent = [name for name in sites if name not in sound and name not in faults]
            for name, reply in (yield Call(notice, silent, quorum - len(sound))).items():
                if fault := reply if isinstance(reply, HanseError) else fault_in(reply):
                    faults[name], fault.site = fault, name
                else:
                    sound[name] = reply
            if len(sound) >= quorum:
                return {name: sound[name] for name in sites if name in sound}, faults
            if len(sites) - len(faults) < quorum:
                raise next(iter(faults.values()))

    def sum_or_give_up(self, question: Question, sites: Sequence[str]) -> Program[Named | GivenUp]:
        attendance = Attendance(question, dict.fromkeys(sites, 1.0), len(sites), waits=False)
        try:
            return (yield from self._secure_sum(attendance))
        except HanseError as error:
            if attendance.is_fixed or not (attendance.faults or isinstance(error, MissingSiteError)):
                raise
            return GivenUp(attendance.faults)

    def pinned(self, training_round: int) -> list[str] | None:
        pin = self._past.pin
        return pin.sites if pin is not None and pin.round == training_round else None

    def begin_rounds(self, state: T) -> T:
        snapshot, self._past.snapshot, self._in_rounds = self._past.snapshot, None, True
        if snapshot is None:
            return state
        self._exponents = snapshot.exponents
        resumed: T = snapshot.state
        return resumed

    def commit(self, state: object) -> Program[None]:
        yield Snapshot(state, self._exponents)

    def _retraced(self, kind: str) -> Step | None:
        step = self._past.steps.popleft() if self._past.steps else None
        if step is not None and step.kind != kind:
            raise InputError("The saved run does not match this version of Hanse. Start it again with --restart.")
        return step

    def _secure_sum(self, attendance: Attendance) -> Program[Named]:
        question, unlock = attendance.question, self._scheme.unlock
        fields, kind = question.fields(), type(question).__name__
        exponents = {name: field.first_exponent for name, field in fields.items() if field.is_scaled}
        exponents |= self._exponents.get(kind, {})
        if (number := question.training_round()) and (pinned := self.pinned(number)):
            attendance.insist_on(pinned)
        locked = self._is_fallible and unlock is not None and attendance.may_change
        flags_first = flags_only = any(field.needs_flags_first for field in fields.values())
        misfits = 0
        while misfits < MOST_SCALE_ATTEMPTS:
            yield from attendance.assemble()
            members, self._last_number = list(attendance.offers), self._last_number + 1
            collector = Collector(self._scheme, Layout(fields, exponents, len(members), flags_only), members)
            request = SumRequest(
                self._last_number, dict(attendance.offers), exponents, locked and not flags_only, flags_only
            )
            if not attendance.all_sent((yield Collect(request, collector, attendance.enough_to_send))):
                flags_only = flags_first
                continue
            if flags_only:
                fitted, exponents = collector.open()
                flags_only, misfits = fitted is None, misfits + (fitted is None)
                continue

            attendance.insist_on(members)  # From here the sum may be known, so its sites must not change.
            unlocking = None
            if locked and unlock is not None:
                yield Pin(question.training_round() or 0, members)
                replies = yield Call(Unlock(request.number), members, len(members) - 1)
                unlocking = unlock(request.number, Members(request.offers), attendance.sound(replies))
                if unlocking is None:
                    attendance.ask_again()
                    continue
            totals, exponents = collector.open(unlocking)
            if totals is not None:
                self._exponents[kind] = exponents
                return totals
            misfits += 1
        raise ProtocolError("No scale fitted a sum, so a site's masks or values must be faulty.")
