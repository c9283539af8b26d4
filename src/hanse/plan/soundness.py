"""Settings that cannot work together are refused before round 1, with the nearest that can."""

from msgspec.structs import asdict, replace

from hanse.data.images.reading import check_model_takes_images
from hanse.data.partition import check_partition
from hanse.data.schema import FEWEST_SITES
from hanse.errors import InputError, refuse_first
from hanse.names import label_key, name_key
from hanse.plan.schedules import check_clock, check_federation, idle_in_federation
from hanse.plan.weighting import check_corruption, check_liars, check_weighting, idle_in_weighting
from hanse.study.settings import Condition, Data, Model, Settings, Training

RESNET_DEPTHS = (8, 14, 18, 20, 26, 32, 34, 38, 44, 50)


def check_settings(settings: Settings) -> None:
    model, training = settings.model, settings.training
    _check_data(settings.data)
    _check_training(training)
    check_federation(settings)
    check_clock(settings.simulation)
    check_weighting(settings)
    check_corruption(settings.simulation)
    check_partition(settings)
    _check_images(settings)
    obstacle = obstacle_to_exact_fit(settings)
    if training.algorithm == "newton" and obstacle:
        raise InputError(f"'newton' cannot be used with {obstacle}. Set 'training.algorithm' to \"fedavg\".")
    if model.site_intercepts and (obstacle or training.algorithm not in ("auto", "newton")):
        raise InputError(
            "'model.site_intercepts' needs an exact fit, which cannot be used with "
            f"{obstacle or f'the algorithm {training.algorithm!r}'}. Remove one of the two."
        )
    if model.site_intercepts and settings.data.event is not None:
        raise InputError("Remove 'model.site_intercepts': a Cox model already has a baseline hazard for each site.")


def check_sites(settings: Settings, site_count: int) -> None:
    if site_count == 1 and settings.security.aggregation != "none":
        raise InputError(
            "With one site, every sum is that site's own and cannot be masked. Add sites, or accept this by "
            "setting 'security.aggregation' to \"none\"."
        )
    fewest = min(FEWEST_SITES, site_count)
    check_liars(settings.federation, site_count)
    is_masked = settings.security.aggregation != "none"
    if is_masked and (settings.federation.buffer or fewest) < fewest:
        raise InputError(
            f"'federation.buffer' must be at least {fewest}, since masks hide an update only among others. To mix "
            "one update at a time, accept that the coordinator sees each by setting 'security.aggregation' to \"none\"."
        )
    for key in ("sites_per_round", "quorum", "evaluators"):
        if (getattr(settings.federation, key) or fewest) < fewest:
            raise InputError(f"'federation.{key}' must be at least {fewest}, or a sum would expose a site.")


def obstacle_to_exact_fit(settings: Settings) -> str | None:
    federation = settings.federation
    obstacles = {
        f"the model '{settings.model.name}'": settings.model.name != "linear",
        "a loss of your own": settings.model.loss is not None,
        f"the schedule '{federation.schedule}'": federation.schedule != "sync",
        f"{federation.weighting} weighting": federation.weighting != "size",
        "'federation.fairness'": federation.fairness > 0,
        f"the rule '{federation.rule}'": federation.rule != "mean",
        "'federation.norm_bound'": federation.norm_bound is not None,
        "'federation.sites_per_round', since its sums must all cover the same sites": (
            federation.sites_per_round is not None
        ),
        "'training.patience'": settings.training.patience is not None,
    }
    return next((obstacle for obstacle, applies in obstacles.items() if applies), None)


def seeks_pooled_fit(settings: Settings) -> bool:
    """Whether only the data, or learning whom to trust, stand in the way of an exact fit."""
    federation = settings.federation
    by_size = replace(federation, weighting="size") if federation.weighting == "learned" else federation
    return settings.training.algorithm == "auto" and not obstacle_to_exact_fit(replace(settings, federation=by_size))


def idle_settings(settings: Settings, algorithm: str) -> list[str]:
    used_by = {"mu": ["fedprox"], "server_momentum": ["fedavgm", "fedadam", "fedyogi"]}
    training, model = settings.training, settings.model
    idle = {
        f"training.{key}": getattr(training, key) != default
        and (algorithm == "newton" or algorithm not in used_by.get(key, [algorithm]))
        for key, default in asdict(Training(algorithm=training.algorithm)).items()
    }
    idle["model.hidden"] = model.name != "mlp" and model.hidden != Model().hidden
    idle["model.depth"] = model.name != "resnet" and model.depth is not None
    idle["data.scale"] = model.name == "linear" and not settings.data.scale
    idle |= idle_in_federation(settings, algorithm) | idle_in_weighting(settings)
    return [key for key, is_idle in idle.items() if is_idle]


def _check_data(data: Data) -> None:
    roles = [name_key(name) for name in (data.target, data.event, data.subject, data.split) if name]
    names_classes = data.classes is not None or (data.positive is not None and data.event is None)
    classes = data.classes or []
    faults = {
        "'data.target', 'data.event', 'data.subject' and 'data.split' must be different columns.": (
            len(set(roles)) < len(roles)
        ),
        "Survival needs 'data.event', the column that says whether the event happened.": (
            data.task == "survival" and data.event is None
        ),
        "'data.event' is for survival. Remove it, or remove 'data.task'.": (
            data.event is not None and data.task not in (None, "survival")
        ),
        "'data.classes' and 'data.positive' are for classification. Remove them, or change the task.": (
            names_classes and (data.event is not None or data.task not in (None, "classification"))
        ),
        "'data.classes' must list at least two classes, each once.": (
            data.classes is not None and len({label_key(label) for label in classes}) < max(len(classes), 2)
        ),
        "'data.positive' is empty.": data.positive in ([], Condition()),
    }
    for name, (low, high) in data.ranges.items():
        faults[f"'data.ranges' must give '{name}' as [lowest, highest]."] = not low <= high
    for name, labels in data.categorical.items() if isinstance(data.categorical, dict) else ():
        faults[f"'data.categorical' lists a label of '{name}' twice."] = len(set(map(label_key, labels))) < len(labels)
    refuse_first(faults)


def _check_images(settings: Settings) -> None:
    data, model = settings.data, settings.model
    if model.name == "resnet" and model.depth not in (None, *RESNET_DEPTHS):
        raise InputError(f"'model.depth' must be one of {', '.join(map(str, RESNET_DEPTHS))}.")
    if data.image is None:
        return
    check_model_takes_images(settings)
    others = {name_key(name) for name in (data.target, data.event, data.subject, data.split) if name}
    refuse_first(
        {
            "'data.image' names a column that the study gives another job.": name_key(data.image) in others,
            "With images, other columns are not features. Remove 'data.features'.": bool(data.features),
        }
    )


def _check_training(training: Training) -> None:
    refuse_first(
        {
            "Set 'training.local_epochs' or 'training.local_steps', not both.": (
                training.local_epochs is not None and training.local_steps is not None
            ),
            "'training.momentum' is for SGD. Remove it, or remove 'training.optimizer'.": (
                training.momentum is not None and training.optimizer == "adam"
            ),
        }
    )
