"""What was trained and how, in sentences."""

from hanse.federation.costs import Cost
from hanse.federation.gradient.rows import trains_on_validation_rows
from hanse.federation.survey.findings import Findings
from hanse.names import label_text
from hanse.report.formatting import counted, percent, quoted, series
from hanse.report.record import Record
from hanse.report.units import duration, energy, size
from hanse.study.settings import Condition, Rule

_LINEAR_MODELS = {
    "classification": "logistic regression",
    "regression": "linear regression",
    "count": "Poisson regression",
    "survival": "Cox proportional hazards model",
}
_NETWORKS = {"mlp": "neural network", "cnn": "convolutional neural network", "resnet": "residual neural network"}
_ALGORITHMS = {
    "newton": "An exact fit by Newton's method. In each round the sites' gradients and Hessians are added up, "
    "so the result does not depend on any learning rate.",
    "fedavg": "Federated averaging (FedAvg). The sites train the model on their own rows, and their changes "
    "are averaged.",
    "fedprox": "FedProx: federated averaging, with a pull that keeps each site's training near the shared model.",
    "scaffold": "SCAFFOLD: federated averaging, with a correction for each site's drift towards its own data.",
    "fedavgm": "FedAvgM: federated averaging, with momentum at the coordinator.",
    "fedadam": "FedAdam: the sites' averaged changes drive an Adam optimiser at the coordinator.",
    "fedyogi": "FedYogi: the sites' averaged changes drive a Yogi optimiser at the coordinator.",
}


def summary(record: Record) -> str:
    counts = [site.counts for site in record.sites.values()]
    train, test = rows_trained_on(record), sum(own.test for own in counts)
    row = "row" if record.schema.image_size is None else "image"
    tested = f"It was tested on {counted(test, f'other {row}')}." if test else "No rows were held out to test it."
    return (
        f"A {model_name(record)} was trained to predict {_aim(record)}, on {counted(train, row)} at "
        f"{counted(len(counts), 'site')}. {tested} {_positive_class(record)}"
    ).strip()


def rows_trained_on(record: Record) -> int:
    has_both = _trained_on_validation_rows(record)
    return sum(site.counts.train + site.counts.validation * has_both for site in record.sites.values())


def validation_rows(record: Record) -> str:
    if _trained_on_validation_rows(record):
        return "Validation rows were held out to weigh the sites in the first half of the rounds, and then trained on."
    return "Validation rows were not trained on."


def model_name(record: Record) -> str:
    target, name = record.schema.target, record.settings.model.name
    if name == "linear":
        return "multinomial " * (len(target.classes) > 2) + _LINEAR_MODELS[target.task]
    return _NETWORKS.get(name, "model of the study's own")


def algorithm(record: Record) -> str:
    return _ALGORITHMS.get(record.algorithm, record.algorithm)


def cost(total: Cost) -> str:
    traffic = f"{size(total.bytes_up + total.bytes_down)} of traffic"
    if total.parallel_seconds is None:
        return f"Training took {counted(total.iterations, 'iteration')} and {traffic}."
    used = "" if total.joules is None else f", {energy(total.joules)}"
    return (
        f"Training took {duration(total.parallel_seconds)}{used} and {traffic}. "
        f"The sites were idle for {idle_share(total)} of that time."
    )


def idle_share(spent: Cost) -> str:
    busy, idle = spent.busy_seconds or 0.0, spent.idle_seconds or 0.0
    return percent(idle and idle / (busy + idle))


def unknown_costs(total: Cost, is_simulated: bool) -> str:
    if total.parallel_seconds is None:
        if not (is_simulated and total.iterations):
            return ""
        return "For times, set simulation.batch_seconds, and for energy also simulation.watts."
    if total.busy_joules is None:
        return "For energy, state the sites' power in simulation.watts."
    if total.idle_joules is None:
        return "The energy is that of training alone: to count waiting too, set simulation.idle_watts."
    return ""


def columns_left_out(record: Record) -> dict[str, list[str]]:
    """By reason."""
    columns: dict[str, list[str]] = {}
    for column, reason in record.left_out.items():
        columns.setdefault(reason, []).append(column)
    return columns


def other_notes(record: Record) -> list[str]:
    """Those that do more than repeat the columns left out."""
    repeats = Findings(record.left_out).notes()
    return [note for note in record.notes if note not in repeats]


def _trained_on_validation_rows(record: Record) -> bool:
    return bool(record.rounds) and trains_on_validation_rows(record.settings, record.rounds[-1].number)


def _aim(record: Record) -> str:
    target, event = record.schema.target, record.settings.data.event
    column = quoted(target.column)
    if target.task == "survival":
        return f"the risk of the event {quoted(event or '')} over the time {column}"
    if len(target.classes) > 2:
        return f"which of {len(target.classes):,} classes {column} takes"
    return f"the count {column}" if target.task == "count" else column


def _positive_class(record: Record) -> str:
    target, rule = record.schema.target, record.settings.data.positive
    if len(target.classes) != 2:
        return ""
    value = quoted(target.classes[1]) if rule is None else rule_in_words(rule)
    return f"A case counts as positive when {quoted(target.column)} is {value}."


def rule_in_words(rule: Rule) -> str:
    if not isinstance(rule, Condition):
        labels = [quoted(label_text(value)) for value in (rule if isinstance(rule, list) else [rule])]
        return "one of " * (len(labels) > 1) + series(labels, 12)
    bounds = {"at least": rule.min, "above": rule.above, "at most": rule.max, "below": rule.below}
    parts = [f"{words} {label_text(bound)}" for words, bound in bounds.items() if bound is not None]
    return " and ".join([*parts, f"not {rule_in_words(rule.exclude)}"] if rule.exclude else parts)
