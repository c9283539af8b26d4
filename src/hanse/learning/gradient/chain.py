"""A plain chain of linear layers and activations, run on many sites' batches directly. vmap costs more than it does."""

import torch
from torch import Tensor, nn

_ELEMENTWISE = (nn.ReLU, nn.Tanh, nn.Sigmoid, nn.GELU, nn.SiLU, nn.ELU, nn.LeakyReLU, nn.Identity)


class Chain:
    def __init__(self, layers: list[tuple[str, nn.Module]]) -> None:
        self._layers, self.first = layers, layers[0][1]

    @classmethod
    def of(cls, module: nn.Module) -> "Chain | None":
        layers = [(f"{name}.", own) for name, own in module._modules.items() if own is not None]
        layers = layers if type(module) is nn.Sequential else [("", module)]
        parameters = [parameter for _, parameter in module.named_parameters(remove_duplicate=False)]
        is_plain = (
            all(type(layer) in (nn.Linear, *_ELEMENTWISE) for _, layer in layers)
            and not any(own._forward_hooks or own._forward_pre_hooks for own in module.modules())
            and all(parameter.requires_grad for parameter in parameters)
            and len(set(parameters)) == len(parameters)
        )
        return cls(layers) if is_plain else None

    def __call__(self, weights: dict[str, Tensor], values: Tensor, skips_first: bool) -> Tensor:
        """`values` are by site, row and input. With `skips_first`, they are the first layer's outputs."""
        for prefix, layer in self._layers[skips_first:]:
            if not isinstance(layer, nn.Linear):
                values = layer(values)
            elif (bias := weights.get(f"{prefix}bias")) is None:
                values = torch.bmm(values, weights[f"{prefix}weight"].mT)
            else:
                values = torch.baddbmm(bias[:, None], values, weights[f"{prefix}weight"].mT)
        return values
