"""The parts of a gradient method, with the defaults that a study leaves open."""

from functools import partial

from hanse.data.schema import Schema
from hanse.federation.gradient.averaging import Averaging
from hanse.learning.gradient.recipe import FEWEST_DEFAULT_STEPS, Rate, Recipe
from hanse.learning.gradient.server import ServerOptimizer
from hanse.learning.gradient.trainer import Trainer
from hanse.learning.weighting.trust import verdict_round
from hanse.models.network import Network, device_for
from hanse.study.code import Code
from hanse.study.settings import Settings
from hanse.study.study import Study

_ADAM_RATES = {"linear": 0.01, "mlp": 0.003}


def gradient_method(study: Study, schema: Schema, seeks_pooled_fit: bool, is_shared: bool) -> Averaging:
    settings = study.settings
    algorithm: str = settings.training.algorithm
    if algorithm == "auto":
        algorithm = "scaffold" if seeks_pooled_fit else "fedavg"  # SCAFFOLD's limit is the pooled fit.
    own_loss = study.own_loss.load() if isinstance(study.own_loss, Code) else study.own_loss
    device, is_mixed = device_for(settings.training.device), settings.training.precision == "mixed"
    build = partial(Network, settings.model, study.own_model, schema, settings.seed, device, is_mixed, True)
    trainer = Trainer(build(), own_loss, is_shared)
    # A real site is asked to score a model while its asynchronous job is under way.
    scorer = build() if settings.federation.schedule == "async" and not is_shared else trainer.network
    return Averaging(
        algorithm, settings, trainer, scorer, _recipe(settings, algorithm, schema), _server(settings, algorithm, schema)
    )


def _recipe(settings: Settings, algorithm: str, schema: Schema) -> Recipe:
    """Left alone, it is Adam with a falling rate, which needs no tuning. A rate or a momentum means SGD."""
    training, model = settings.training, settings.model
    is_untuned = training.learning_rate is None and training.momentum is None
    # Adam follows SCAFFOLD's correction at full speed however stale it is, which a quick site's many steps cannot bear.
    suits_adam = not (algorithm == "scaffold" and settings.federation.schedule == "semi-sync")
    uses_adam = training.optimizer == "adam" or (training.optimizer == "auto" and is_untuned and suits_adam)
    momentum = training.momentum if training.momentum is not None else 0.9 * (training.optimizer == "momentum")
    rate = _adam_rate(settings, schema) if uses_adam else _stable_sgd_rate(schema) * (1 - momentum)
    if algorithm == "fedavgm":
        rate *= 1 - training.server_momentum  # The server's momentum repeats each change many times.
    # SCAFFOLD's limit does not depend on the sites' rates, so each can take the largest that is stable for it.
    curvature = _loss_curvature(schema) if model.name == "linear" and model.loss is None else None
    is_self_tuned = algorithm == "scaffold" and curvature is not None and is_untuned and training.optimizer == "auto"
    # Such a model stands in for an exact fit, and a site's own must get far enough to be judged.
    is_weighed_linear = model.name == "linear" and settings.federation.weighs_on_validation_rows
    return Recipe(
        optimizer="adam" if uses_adam and not is_self_tuned else "sgd",
        learning_rate=_local_rate(0.5 if is_self_tuned else rate, settings),
        fewest_steps=FEWEST_DEFAULT_STEPS * (5 if is_weighed_linear else 1),
        momentum=momentum,
        batch_size=training.batch_size,
        local_epochs=training.local_epochs,
        local_steps=training.local_steps,
        l2=_default_l2(settings, schema) if model.l2 == "auto" else model.l2,
        proximal=training.mu if algorithm == "fedprox" else 0.0,
        corrects_drift=algorithm == "scaffold",
        loss_curvature=curvature if is_self_tuned else None,
    )


def _loss_curvature(schema: Schema) -> float:
    """Of a row's loss in the model's output, at most or about."""
    by_task = {"regression": 2.0, "count": 2 * max(schema.target.mean, 1.0), "survival": 0.5}
    return by_task.get(schema.target.task, 0.25 if len(schema.target.classes) == 2 else 0.5)


def _default_l2(settings: Settings, schema: Schema) -> float:
    """On the summed loss it is a fixed prior, so it fades as rows are added. With many inputs, each counts for less."""
    if settings.model.name not in _ADAM_RATES:
        return 0.0
    share = 0.5 if schema.target.task == "regression" else 0.2
    strength = max(5.0, share * schema.input_count) if settings.model.name == "linear" else 5.0
    return strength / schema.training_rows


def _adam_rate(settings: Settings, schema: Schema) -> float:
    return _ADAM_RATES.get(settings.model.name, 0.003 if schema.tensor_shape is None else 0.001)


def _stable_sgd_rate(schema: Schema) -> float:
    """The curvature of squared error grows with the number of inputs, where they are correlated."""
    is_unbounded = schema.target.task in ("regression", "count") and schema.tensor_shape is None
    return min(0.02, 0.25 / schema.input_count) if is_unbounded else 0.05


def _server(settings: Settings, algorithm: str, schema: Schema) -> ServerOptimizer:
    rate, momentum = settings.training.server_learning_rate, settings.training.server_momentum
    if algorithm in ("fedadam", "fedyogi"):
        default = 3 * _adam_rate(settings, schema)
        return ServerOptimizer("adam" if algorithm == "fedadam" else "yogi", _rate(rate, default, settings), momentum)
    return ServerOptimizer("momentum" if algorithm == "fedavgm" else "average", Rate(rate or 1.0), momentum)


def _local_rate(default: float, settings: Settings) -> Rate:
    training = settings.training
    if training.learning_rate is None and (settings.model.name, settings.federation.weighting) == ("linear", "learned"):
        held = verdict_round(training.rounds)  # The model may start again there.
        return Rate(default, max(training.rounds - held, 1), held)
    return _rate(training.learning_rate, default, settings)


def _rate(given: float | None, default: float, settings: Settings) -> Rate:
    return Rate(given) if given is not None else Rate(default, falls_over=settings.training.rounds)
