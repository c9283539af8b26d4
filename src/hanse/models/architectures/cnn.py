"""The 2-CNN of the METIS experiments: two convolutions and three dense layers."""

import math

import torch
from torch import Tensor, nn

from hanse.data.schema import Schema
from hanse.models.architectures.image_input import ImageInput, image_shape
from hanse.models.tasks import task_for
from hanse.study.settings import Model

FILTERS = 64
LONGEST_FLATTENED_SIDE = 16  # The first dense layer would otherwise have 77 million weights at 224 pixels.


class LocalResponseNorm(nn.Module):
    """x / (1 + alpha * s) ** 0.75, where s sums the squares of the channels within `radius`."""

    band: Tensor

    def __init__(self, channels: int, radius: int = 4, alpha: float = 0.001 / 9) -> None:
        super().__init__()
        places = torch.arange(channels)
        self.register_buffer("band", alpha * ((places[:, None] - places).abs() <= radius), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        # A product with a band matrix and two roots are faster than torch's pooling and general power.
        values = maps.movedim(1, -1)
        root = ((values * values) @ self.band).add_(1).rsqrt()
        return (values * (root * root.sqrt())).movedim(-1, 1)


def cnn(schema: Schema, model: Model) -> nn.Module:
    channels, height, width = image_shape(schema)
    pooled = (math.ceil(height / 4), math.ceil(width / 4))
    kept = (min(pooled[0], LONGEST_FLATTENED_SIDE), min(pooled[1], LONGEST_FLATTENED_SIDE))
    return nn.Sequential(
        ImageInput(is_channels_last=True),
        nn.Conv2d(channels, FILTERS, 5, padding=2),
        nn.ReLU(),
        _halving_pool(height, width),
        LocalResponseNorm(FILTERS),
        nn.Conv2d(FILTERS, FILTERS, 5, padding=2),
        nn.ReLU(),
        LocalResponseNorm(FILTERS),
        _halving_pool(math.ceil(height / 2), math.ceil(width / 2)),
        nn.Identity() if kept == pooled else nn.AdaptiveAvgPool2d(kept),
        nn.Flatten(),
        nn.Linear(FILTERS * math.prod(kept), 384),
        nn.ReLU(),
        nn.Linear(384, 192),
        nn.ReLU(),
        nn.Linear(192, task_for(schema.target).outputs),
    )


def _halving_pool(height: int, width: int) -> nn.Module:
    """With TensorFlow's "same" padding, which pads an even side only at its end."""
    return nn.MaxPool2d(3, 2, padding=(height % 2, width % 2), ceil_mode=True)
