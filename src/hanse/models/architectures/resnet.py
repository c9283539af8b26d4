"""Residual networks. They normalise by groups, since batch statistics differ between sites and would have to travel."""

from torch import Tensor, nn

from hanse.data.schema import Schema
from hanse.models.architectures.image_input import ImageInput, image_shape
from hanse.models.tasks import task_for
from hanse.study.settings import Model

DEFAULT_DEPTH = 20
LONGEST_SMALL_SIDE = 64
_FOUR_STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3)}


class Residual(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, is_bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if is_bottleneck else width
        if is_bottleneck:
            first = [*_normed(inputs, width, 1), nn.ReLU(), *_normed(width, width, 3, stride)]
        else:
            first = [*_normed(inputs, width, 3, stride)]
        convolution, norm = _normed(width, self.outputs, 1 if is_bottleneck else 3)
        nn.init.zeros_(norm.weight)  # Each block starts as the identity, so a deep network needs no warm-up.
        self.branch = nn.Sequential(*first, nn.ReLU(), convolution, norm)
        keeps_shape = stride == 1 and inputs == self.outputs
        self.shortcut = nn.Identity() if keeps_shape else nn.Sequential(*_normed(inputs, self.outputs, 1, stride))

    def forward(self, maps: Tensor) -> Tensor:
        return nn.functional.relu(self.branch(maps) + self.shortcut(maps))


def resnet(schema: Schema, model: Model) -> nn.Module:
    (channels, *size), depth = image_shape(schema), model.depth or DEFAULT_DEPTH
    stages, base = (_FOUR_STAGES[depth], 64) if depth in _FOUR_STAGES else (((depth - 2) // 6,) * 3, 16)
    if max(size) <= LONGEST_SMALL_SIDE:
        layers = [*_normed(channels, base, 3), nn.ReLU()]
    else:
        layers = [*_normed(channels, base, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, padding=1)]
    channels = base
    for stage, blocks in enumerate(stages):
        for place in range(blocks):
            block = Residual(channels, base << stage, 2 if stage and not place else 1, is_bottleneck=depth == 50)
            layers.append(block)
            channels = block.outputs
    head = nn.Linear(channels, task_for(schema.target).outputs)
    return nn.Sequential(ImageInput(), *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)


def _normed(inputs: int, outputs: int, kernel: int, stride: int = 1) -> tuple[nn.Conv2d, nn.GroupNorm]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return convolution, nn.GroupNorm(min(32, outputs // 8), outputs)
