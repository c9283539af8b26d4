"""Every key of a study file, with its type and its default. docs/study.md explains them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from hanse.names import Value

Task = Literal["classification", "regression", "survival", "count"]
Algorithm = Literal["auto", "newton", "fedavg", "fedprox", "scaffold", "fedavgm", "fedadam", "fedyogi"]
Score = Literal[
    "auto", "geometric-mean", "micro-accuracy", "macro-accuracy", "inverse-mse", "inverse-mae", "concordance"
]
Name = Annotated[str, Meta(min_length=1, max_length=1000)]
Count = Annotated[int, Meta(ge=1, le=1_000_000_000)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
NotNegative = Annotated[float, Meta(ge=0, le=1e30)]
# Two of these are a list, since msgspec 0.23 crashes on a union of a bounded number and a tuple.
Side = Annotated[int, Meta(ge=4, le=4096)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Speed = Annotated[float, Meta(ge=1e-6, le=1e9)]
# One value for all sites, or a list that is repeated over them.
Speeds = Speed | Annotated[list[Speed], Meta(min_length=1)]
Amounts = Seconds | Annotated[list[Seconds], Meta(min_length=1)]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Condition(Section, frozen=True, kw_only=True, omit_defaults=True):
    """Holds for a value that meets every bound given."""

    min: float | None = None
    max: float | None = None
    above: float | None = None
    below: float | None = None
    exclude: list[Value] = []


Rule = Condition | list[Value] | Value


class Data(Section, frozen=True, kw_only=True):
    target: Name
    task: Task | None = None
    event: Name | None = None
    features: list[Name] | None = None
    ignore: list[Name] = []
    categorical: list[Name] | dict[Name, list[Value]] = []
    classes: list[Value] | None = None
    ranges: dict[Name, tuple[float, float]] = {}
    missing: list[Value] | dict[Name, list[Value]] = []
    positive: Rule | None = None
    keep: dict[Name, Rule] = {}
    scale: bool = True
    image: Name | None = None
    image_size: Side | Annotated[list[Side], Meta(min_length=2, max_length=2)] | None = None
    augment: list[Literal["crop", "flip", "jitter"]] | None = None
    subject: Name | None = None
    split: Name | None = None
    test_fraction: Share = 0.2
    validation_fraction: Share | None = None
    columns: list[Name] = []


class FileOptions(Section, frozen=True, kw_only=True):
    """For one party's files, since sites save theirs in different ways."""

    sheet: Name | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Name | None = None


class Outage(Section, frozen=True, kw_only=True):
    sites: list[Name]
    start: Seconds
    end: Seconds


class Slowdown(Outage, frozen=True, kw_only=True):
    factor: Annotated[float, Meta(ge=1e-3, le=1e6)]


class Corruption(Section, frozen=True, kw_only=True):
    sites: list[Name]
    mode: Literal["shuffle-labels", "flip-labels", "flip-image", "swap-codes", "wrong-unit"]
    share: Annotated[float, Meta(gt=0, le=1)] = 1.0
    column: Name | None = None
    from_: Value | None = field(default=None, name="from")
    to: Value | None = None
    factor: Annotated[float, Meta(ge=-1e9, le=1e9)] | None = None


class Simulation(Section, frozen=True, kw_only=True):
    site_column: Name | None = None
    sites: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    sizes: Literal["uniform", "skewed", "power-law"] = "uniform"
    classes_per_site: Count | None = None
    dirichlet: Positive | None = None
    target_ranges: bool = False
    baselines: bool = True
    batch_seconds: Speeds | None = None
    megabits_per_second: Speeds | None = None
    latency_seconds: Amounts = 0.0
    watts: Amounts | None = None
    idle_watts: Amounts | None = None
    outages: list[Outage] = []
    slowdowns: list[Slowdown] = []
    corruption: list[Corruption] = []


class Model(Section, frozen=True, kw_only=True):
    name: Name = "linear"
    hidden: Annotated[list[Annotated[int, Meta(ge=1, le=65_536)]], Meta(max_length=100)] = field(
        default_factory=lambda: [64]
    )
    depth: Count | None = None
    loss: Name | None = None
    l2: Literal["auto"] | NotNegative = "auto"
    site_intercepts: bool = False


class Training(Section, frozen=True, kw_only=True):
    algorithm: Algorithm = "auto"
    rounds: Count = 20
    local_epochs: Count | None = None
    local_steps: Count | None = None
    batch_size: Count = 32
    optimizer: Literal["auto", "sgd", "momentum", "adam"] = "auto"
    learning_rate: Positive | None = None
    momentum: Share | None = None
    mu: NotNegative = 0.01
    server_learning_rate: Positive | None = None
    server_momentum: Share = 0.9
    patience: Count | None = None
    evaluate_every: Count | None = None
    device: Annotated[str, Meta(pattern=r"^(auto|cpu|cuda(:\d{1,3})?)\Z")] = "auto"
    precision: Literal["full", "mixed"] = "full"


class Federation(Section, frozen=True, kw_only=True):
    schedule: Literal["sync", "semi-sync", "async"] = "sync"
    lambda_: Annotated[float, Meta(gt=0, le=1000)] = field(default=2.0, name="lambda")
    step_correction: bool = False
    buffer: Count | None = None
    weighting: Literal["size", "uniform", "recency", "staleness", "validation", "learned"] = "size"
    score: Score = "auto"
    evaluators: Count | None = None
    commit_threshold: Share = 0.01
    commit_misses: Annotated[int, Meta(ge=0, le=100)] = 1
    rule: Literal["mean", "median", "trimmed-mean", "multi-krum"] = "mean"
    liars: Count | None = None
    norm_bound: Positive | None = None
    fairness: Annotated[float, Meta(ge=0, le=10)] = 0.0
    update_bits: Literal[8, 16] | None = None
    topology: Literal["coordinator"] = "coordinator"
    sites_per_round: Count | None = None
    quorum: Count | None = None
    deadline: Positive = 600.0

    @property
    def weighs_on_validation_rows(self) -> bool:
        return self.weighting in ("validation", "learned")


class Security(Section, frozen=True, kw_only=True):
    aggregation: Literal["masked", "none"] = "masked"
    share_site_metrics: bool = False
    evaluation: Literal["plain"] | None = None


class Settings(Section, frozen=True, kw_only=True):
    """What all parties agree on. It holds no path and no data."""

    name: Name = "study"
    seed: Annotated[int, Meta(ge=0)] = 0
    sites: list[Name] = []
    data: Data
    simulation: Simulation = Simulation()
    model: Model = field(default_factory=Model)
    training: Training = Training()
    federation: Federation = Federation()
    security: Security = Security()
