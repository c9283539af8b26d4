"""The built-in models, each a plain torch module."""

from collections.abc import Callable

from torch import nn

from hanse.data.schema import Schema
from hanse.models.architectures.cnn import cnn
from hanse.models.architectures.dense import linear, mlp
from hanse.models.architectures.resnet import resnet
from hanse.study.settings import Model

ARCHITECTURES: dict[str, Callable[[Schema, Model], nn.Module]] = {
    "linear": linear,
    "mlp": mlp,
    "cnn": cnn,
    "resnet": resnet,
}
