"""The parts of a gradient method, with the defaults that a study leaves open."""

from hanse.data.schema import Schema
from hanse.federation.averaging import Averaging
from hanse.learning.gradient.recipe import Recipe
from hanse.learning.gradient.server import ServerOptimizer
from hanse.learning.gradient.trainer import Trainer
from hanse.models.network import Network
from hanse.study.code import Code
from hanse.study.settings import Settings
from hanse.study.study import Study

_ADAM_RATES = {"linear": 0.01, "mlp": 0.003}


def gradient_method(study: Study, schema: Schema) -> Averaging:
    settings = study.settings
    algorithm = "fedavg" if settings.training.algorithm == "auto" else settings.training.algorithm
    own_loss = study.own_loss.load() if isinstance(study.own_loss, Code) else study.own_loss
    trainer = Trainer(Network(settings.model, study.own_model, schema, settings.seed), own_loss)
    return Averaging(algorithm, settings, trainer, _recipe(settings, algorithm), _server(settings, algorithm))


def _recipe(settings: Settings, algorithm: str) -> Recipe:
    """Left alone, it is Adam with a falling rate, which needs no tuning. A rate or a momentum means SGD."""
    training, model = settings.training, settings.model
    is_untuned = training.learning_rate is None and training.momentum is None
    uses_adam = training.optimizer == "adam" or (training.optimizer == "auto" and is_untuned)
    momentum = (
        training.momentum if training.momentum is not None else 0.9 * (training.optimizer == "momentum")
    )
    default_rate = _ADAM_RATES.get(model.name, 0.001) if uses_adam else 0.02 * (1 - momentum)
    default_l2 = 1e-3 if model.name in _ADAM_RATES else 0.0
    return Recipe(
        optimizer="adam" if uses_adam else "sgd",
        learning_rate=training.learning_rate or default_rate,
        decays=training.learning_rate is None,
        momentum=momentum,
        batch_size=training.batch_size,
        local_epochs=training.local_epochs,
        local_steps=training.local_steps,
        l2=default_l2 if model.l2 == "auto" else model.l2,
        proximal=training.mu if algorithm == "fedprox" else 0.0,
        corrects_drift=algorithm == "scaffold",
    )


def _server(settings: Settings, algorithm: str) -> ServerOptimizer:
    rate, momentum = settings.training.server_learning_rate, settings.training.server_momentum
    if algorithm in ("fedadam", "fedyogi"):
        return ServerOptimizer("adam" if algorithm == "fedadam" else "yogi", rate or 0.02, momentum)
    if algorithm == "fedavgm":
        return ServerOptimizer("momentum", rate or 1.0, momentum)
    return ServerOptimizer("average", rate or 1.0)
