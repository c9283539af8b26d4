"""The closed set of messages between real parties, and the envelopes that bind them. docs/network.md has the routes."""

from typing import Annotated, Any, Literal, Union

from msgspec import Meta, Struct

from hanse.arrays import Named
from hanse.errors import HanseError, InputError, ProtocolError
from hanse.federation import class_scores, evaluation, exact_fit, spread, survey
from hanse.federation.gradient import commit, learner, reviews, showing, train, validation
from hanse.federation.messages import ForgottenError, Message, Notice, Question, Ready, SumRequest, Unlock
from hanse.federation.survey import columns, contents, features, indicators, labels, numbers, rows, target
from hanse.report.record import Record
from hanse.secure.encoding import NotFiniteError
from hanse.secure.interface import Key
from hanse.study.code import Code
from hanse.study.settings import Settings

PROTOCOL = 1
LONGEST_POLL_SECONDS = 20  # Short enough that no firewall takes the connection for idle.
MOST_REPLY_BYTES = 1 << 24
MOST_CAUSE_LENGTH = 2000

Serial = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Lane = Literal["commands", "jobs"]  # An asynchronous job takes long, and commands must get past it.


class Greet(Message, frozen=True):
    """Each site writes to each other one which study and which keys it has accepted."""


class Letters(Message, frozen=True):
    sealed: dict[str, dict[str, bytes]]  # By sender, then by recipient.


class Finish(Message, frozen=True):
    record: Record
    weights: Named


class Stop(Message, frozen=True):
    cause: str


# Every message that a site accepts, with what its log says of the answer.
PURPOSES: dict[type[Message], str] = {
    Greet: "A sealed letter to each other site, naming the study and the keys that this site accepts",
    Letters: "That the other sites' letters agree",
    columns.Introduce: "The names of the columns",
    target.CheckTargetValues: "That the target's values are allowed",
    target.CheckNumbers: "That the target holds numbers",
    target.TargetSigns: "What kind of values the target has",
    target.Outcomes: "How many people have an event or an unusual target, up to five",
    target.KeepClasses: "That the classes are accepted",
    rows.CountRows: "The numbers of rows and people",
    rows.CountLeftOut: "The numbers of rows left out",
    contents.Contents: "What kind of values each column has",
    features.Presence: "How many people have a value in each column, up to five",
    labels.ProposeLabels: "The labels that five or more people share",
    labels.CountLabels: "How many people have each label",
    labels.CheckSpelling: "That the labels are spelled as at other sites",
    numbers.Totals: "Each column's count and sum",
    numbers.Squares: "Each column's sum of squares",
    indicators.PairsApart: "How many people each two indicators differ in, up to five",
    survey.AdoptSchema: "That the coding of the features is accepted",
    exact_fit.Derivatives: "The loss, gradient and Hessian on the training rows",
    exact_fit.InterceptDerivatives: "The loss, gradient and Hessian in the intercept",
    exact_fit.Loss: "The loss on the training rows",
    exact_fit.HeldOutLosses: "Leave-one-out losses",
    learner.CheckModel: "That the model is the same as the coordinator's",
    train.Train: "The change to the model from training",
    commit.TrainAlone: "That a job of training is done, and how long it took",
    commit.Commit: "The change to the model from training",
    showing.TrainAndShow: "This site's own model",
    showing.ShowJob: "This site's own model",
    validation.ScoreModels: "How each site's model does on the validation rows",
    reviews.ValidationPeople: "How many validation people each class has, up to five",
    reviews.Makeup: "Training rows by class, and validation people on each side of each input, up to five",
    reviews.ScoreScales: "How well the model does on the validation rows",
    reviews.ValidationGradient: "The gradient of the model's score on the validation rows",
    reviews.Align: "How this site's rows line up with the pooled validation rows",
    reviews.Yardstick: "Totals of the model's outputs on the validation rows",
    reviews.Examine: "Any evidence that this site's labels are wrong",
    spread.ScoreBands: "Flags for the band that this site's score lies in",
    evaluation.MetricTotals: "Totals of errors on held-out rows",
    evaluation.PeopleWithEvents: "How many held-out people have an event, up to five",
    evaluation.ShareScores: "This site's own metrics",
    class_scores.ScoreMoments: "The sum and sum of squares of the test rows' scores, and people by class up to five",
    class_scores.ClassTotals: "Test rows and right answers by class",
    class_scores.ScoreCounts: "A histogram of the test rows' scores",
    class_scores.ScoreHistograms: "A histogram of the test rows' scores by class",
    SumRequest: "This site's part of a sum",
    Unlock: "The key that lets a complete sum be opened",
    Finish: "That the model and the results have arrived",
    Stop: "That the run has stopped",
}
AnyMessage: Any = Union[*PURPOSES]
AnyStandingNotice: Any = Union[*(kind for kind in PURPOSES if issubclass(kind, Notice) and kind.is_standing)]


class Announcement(Struct, frozen=True):
    """What a site is asked to approve. `protocol` and `version` keep their place in every release."""

    protocol: int
    version: str
    run: str
    sites: list[str]
    settings: Settings
    model_code: Code | None
    loss_code: Code | None
    log_head: str  # The last that the coordinator heard of this site's log.
    is_delivered: bool  # Whether it knows that this site has the final model.


class Version(Struct, frozen=True):
    roster: str
    notices: int


class Standing(Struct, frozen=True):
    """What a site must know before the next command, also after a restart."""

    version: Version
    certificates: dict[str, bytes]
    notices: list[AnyStandingNotice]


class Command(Struct, frozen=True):
    run: str
    serial: Serial  # Rises through a run, also across the coordinator's restarts.
    standing: Version  # The version that it presumes.
    message: AnyMessage


class Stamp(Struct, frozen=True, forbid_unknown_fields=True):
    """In the query of each request: its run, its sender, and the command that it answers or continues."""

    run: str
    site: str
    serial: Serial = 0
    lane: Lane = "commands"
    start: Serial = 0  # The byte or the block to go on from.
    log: Annotated[str, Meta(pattern=r"^(\d{1,18}:[0-9a-f]{64})?\Z")] = ""


_ERRORS: dict[str, type[HanseError]] = {
    "input": InputError,
    "not finite": NotFiniteError,
    "forgotten": ForgottenError,
    "refused": ProtocolError,
}


class Failure(Struct, frozen=True):
    """Only an error's cause travels. Its file and its evidence stay at the site."""

    kind: Literal["input", "not finite", "forgotten", "refused"]
    cause: Annotated[str, Meta(max_length=MOST_CAUSE_LENGTH)]

    @classmethod
    def of(cls, error: HanseError) -> "Failure":
        kind: Any = next((name for name, known in _ERRORS.items() if isinstance(error, known)), "refused")
        return cls(kind, error.cause[:MOST_CAUSE_LENGTH])

    def as_error(self, site: str) -> HanseError:
        return _ERRORS[self.kind](self.cause, site=site)


def reply_type(message: Message) -> Any:
    match message:
        case Question():
            return Ready
        case Notice():
            return message.reply_type()
        case Unlock():
            return Key
        case Greet():
            return dict[str, bytes]
    return None
