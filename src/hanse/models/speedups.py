"""Changes to a module that make it quicker to train and leave its function and its state dict as they are."""

import itertools

import torch
from torch import nn

_MAX_POOLS = (nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d)


def pool_before_relu(module: nn.Module) -> None:
    """The two commute, and after pooling there are far fewer values to rectify."""
    for container in (own for own in module.modules() if type(own) is nn.Sequential):
        for (first, relu), (second, pool) in list(itertools.pairwise(container._modules.items())):
            if type(relu) is nn.ReLU and type(pool) in _MAX_POOLS and not relu.inplace:
                is_plain = not any(own._forward_hooks or own._forward_pre_hooks for own in (relu, pool) if own)
                if is_plain and not getattr(pool, "return_indices", False):
                    container._modules[first], container._modules[second] = pool, relu


def set_convolution_layout(module: nn.Module, layout: torch.memory_format) -> bool:
    """False if it has no 2-D convolution."""
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    for layer in layers:
        layer.weight.data = layer.weight.data.contiguous(memory_format=layout)
    return bool(layers)
