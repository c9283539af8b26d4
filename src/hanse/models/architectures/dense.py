"""The models for tables, made of plain torch layers so that they load without Hanse."""

import itertools

from torch import nn

from hanse.data.schema import Schema
from hanse.models.tasks import task_for
from hanse.study.settings import Model


def linear(schema: Schema, model: Model) -> nn.Module:
    layer = nn.Linear(schema.input_count, task_for(schema.target).outputs)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)  # The loss is convex, so a random start would only be noise to unlearn.
    return layer


def mlp(schema: Schema, model: Model) -> nn.Module:
    widths = [schema.input_count, *model.hidden]
    layers: list[nn.Module] = [] if schema.tensor_shape is None else [nn.Flatten()]
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(widths[-1], task_for(schema.target).outputs))
