"""What the convolutional models take."""

import torch
from torch import Tensor, nn

from hanse.data.schema import Schema
from hanse.errors import InputError


def image_shape(schema: Schema) -> tuple[int, int, int]:
    """Channels, height and width."""
    shape = schema.tensor_shape or []
    is_channels_last = len(shape) == 3 and shape[2] <= 4 < min(shape[:2]) and schema.image_size is None
    if len(shape) not in (2, 3) or is_channels_last:
        raise InputError(
            f"This model takes images of shape (channels, height, width) or (height, width), not rows of shape {shape}."
        )
    return shape[0] if len(shape) == 3 else 1, shape[-2], shape[-1]


class ImageInput(nn.Module):
    """Gives grey images their channel, and takes bytes to the range 0 to 1."""

    def __init__(self, is_channels_last: bool = False) -> None:
        super().__init__()
        self._is_channels_last = is_channels_last  # In memory only. Pooling on a CPU is then much faster.

    def forward(self, images: Tensor) -> Tensor:
        if not images.is_floating_point():
            images = images / 255 if images.dtype == torch.uint8 else images.float()
        images = images[:, None] if images.ndim == 3 else images
        return images.to(memory_format=torch.channels_last) if self._is_channels_last else images
