"""Plain SGD on a wide first layer, with no copy of its weights for each site.

A step moves the weights by -rate d'x, where x holds the batch's inputs and d the loss's gradient in the layer's
outputs. So any row's outputs are those under the shared weights, less rate times its inner products with the site's
rows times their summed d. Where a site has fewer rows than inputs that is less work, and far less memory traffic.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hanse.models.network import Network

FEWEST_INPUTS = 128


class FirstLayer(NamedTuple):
    layer: nn.Linear
    weight: str
    bias: str | None

    @classmethod
    def of(cls, network: Network) -> "FirstLayer | None":
        """A guess, which the caller must try out: the module may use its inputs elsewhere too."""
        names = {id(parameter): name for name, parameter in network.trainable.items()}
        for layer in network.module.modules():
            if type(layer) is nn.Linear and layer.in_features == network.schema.input_count >= FEWEST_INPUTS:
                is_trained = id(layer.weight) in names and (layer.bias is None or id(layer.bias) in names)
                return cls(layer, names[id(layer.weight)], names.get(id(layer.bias))) if is_trained else None
        return None

    def inner_products(self, inputs: Tensor) -> Tensor:
        flat = inputs.flatten(1)
        return flat @ flat.T + (self.bias is not None)  # The bias is a weight on an input of 1.

    @contextmanager
    def giving(self, outputs: Tensor, row_shape: Sequence[int]) -> Iterator[Tensor]:
        """The layer gives these outputs for the stand-in inputs that are yielded, and for nothing else."""
        # Not a number, so that any other use of the inputs shows.
        stand_in = torch.full((), torch.nan, dtype=self.layer.weight.dtype, device=outputs.device)

        def forward(inputs: Tensor) -> Tensor:
            if inputs.data_ptr() != stand_in.data_ptr() or inputs.ndim != 2:
                raise ValueError("The module changes its inputs before the first layer.")
            return outputs

        vars(self.layer)["forward"] = forward
        try:
            yield stand_in.expand(len(outputs), *row_shape)
        finally:
            del vars(self.layer)["forward"]


class FirstLayerSteps:
    """For several sites at once. Rows are numbered through a table with `length` places for each site."""

    def __init__(
        self, inputs: Sequence[Tensor], products: Tensor, weight: Tensor, bias: Tensor | None, rate: float
    ) -> None:
        self._inputs, self._rate = [own.flatten(1) for own in inputs], rate
        sites, length, _ = products.shape
        self._products = products.view(sites * length, length)
        self._pulls = weight.new_zeros(sites, length, len(weight))  # The summed d of each row.
        shared, transposed = torch.zeros_like(self._pulls), weight.T.contiguous()
        for site, own in enumerate(self._inputs):
            torch.mm(own, transposed, out=shared[site, : len(own)])
        self._shared = (shared if bias is None else shared.add_(bias)).view(sites * length, -1)

    def outputs(self, rows: Tensor) -> Tensor:
        """`rows` has a batch for each of the first sites."""
        shared, products = (
            t.index_select(0, rows.view(-1)).view(*rows.shape, -1) for t in (self._shared, self._products)
        )
        return shared.baddbmm_(products, self._pulls[: len(rows)], alpha=-self._rate)

    def step(self, rows: Tensor, gradients: Tensor) -> None:
        self._pulls.view(len(self._shared), -1).index_add_(0, rows.view(-1), gradients.flatten(0, 1))

    def bias_changes(self) -> Tensor:
        return -self._rate * self._pulls.sum(1)

    def weight_change(self, shares: dict[int, float]) -> Tensor:
        """The weighted sum over some sites."""
        total = self._pulls.new_zeros(self._pulls.shape[2], self._inputs[0].shape[1])
        for site, share in shares.items():
            own = self._inputs[site]
            total.addmm_(self._pulls[site, : len(own)].T, own, alpha=-self._rate * share)
        return total
