"""A trained model with all that it needs to read a raw file. docs/models.md describes its folder."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from hanse.arrays import Array, Floats, Named
from hanse.data.tensors import Tensors
from hanse.errors import InputError, located
from hanse.files import StorageError, replacing, write_atomically
from hanse.models.card import CARD_FILE, Card, read_card
from hanse.models.inference import predict
from hanse.models.predictions import Predictions
from hanse.study.code import running_users_code
from hanse.study.parsing import convert
from hanse.study.settings import FileOptions
from hanse.study.study import FROM_PYTHON, OwnCode
from hanse.study.trust import is_trusted

if TYPE_CHECKING:
    from torch import nn

    from hanse.models.network import Network

WEIGHTS_FILE = "model.safetensors"


@dataclass(frozen=True)
class TrainedModel:
    card: Card
    state: dict[str, Any] = field(repr=False)  # Arrays for a linear model, else tensors.
    own_model: OwnCode | None = field(default=None, repr=False)

    def predict(self, data: Any, site: str | None = None, **file_options: str | None) -> Predictions:
        """For a file, a data frame, a tensor or a folder of images. A file takes `sheet`, `decimal` or `encoding`."""
        return predict(data, self.card, self._outputs, site, convert(file_options, FileOptions))

    @property
    def module(self) -> "nn.Module":
        """A plain torch module in evaluation mode. It takes coded inputs, not raw columns."""
        return self._network.module.eval()

    def save(self, folder: str | os.PathLike[str]) -> None:
        path = Path(folder) / WEIGHTS_FILE
        with replacing(path) as partial:
            try:
                self._write_weights(partial)
            except safetensors.SafetensorError as error:
                raise StorageError(
                    "Cannot write the model. Is the disk full?", file=str(path), evidence=str(error)
                ) from error
        write_atomically(Path(folder) / CARD_FILE, msgspec.json.format(msgspec.json.encode(self.card)) + b"\n")

    def _write_weights(self, path: Path) -> None:
        if all(isinstance(value, np.ndarray) for value in self.state.values()):
            safetensors.numpy.save_file(self.state, path)
        else:
            from safetensors.torch import save_file

            save_file(self.state, path)

    def _outputs(self, inputs: Array | Tensors, bias: Floats | None) -> Floats:
        if self.card.model.name != "linear":
            return self._network.outputs(inputs)
        weights: Named = {name: np.asarray(value, np.float64) for name, value in self.state.items()}
        outputs: Floats = inputs[:] @ weights["weight"].T + (weights["bias"] if bias is None else bias)
        return outputs

    @cached_property
    def _network(self) -> "Network":
        import torch

        from hanse.models.network import Network

        network = Network(self.card.model, self.own_model, self.card.schema, seed=0)
        with running_users_code("The saved weights do not fit the model"):
            network.module.load_state_dict({name: torch.as_tensor(value) for name, value in self.state.items()})
        return network


def load_model(path: str | os.PathLike[str], module: Any = None, *, trust_code: bool = False) -> TrainedModel:
    """Open a model's folder, or the folder of its run.

    A model trained from a torch module given in Python needs such a `module` again. One that brings its own
    code runs it only if you trained it on this machine, or with `trust_code`.
    """
    folder = Path(path) / "model" if (Path(path) / "model" / CARD_FILE).exists() else Path(path)
    with located(file=str(folder)):
        card = read_card(folder / CARD_FILE)
        if module is None and card.model.name == FROM_PYTHON:
            raise InputError("This model's module was given in Python. Open it with hanse.load_model(path, module).")
        if module is None and card.code is not None and not (trust_code or is_trusted(card.code)):
            raise InputError(
                f"This model runs its own Python code, which you have not run here before. Read it under 'code' "
                f"in {CARD_FILE} and, if you trust it, add --trust-code (in Python, trust_code=True)."
            )
        return TrainedModel(card, _read_state(folder / WEIGHTS_FILE, card), card.code if module is None else module)


def _read_state(path: Path, card: Card) -> dict[str, Any]:
    try:
        if card.model.name != "linear":
            from safetensors.torch import load_file

            return load_file(path)
        state = safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{WEIGHTS_FILE} is missing or damaged: {error}.") from error
    if state.keys() != {"weight", "bias"} or state["weight"].shape[1:] != (card.schema.input_count,):
        raise InputError(f"{WEIGHTS_FILE} and {CARD_FILE} belong to different models.")
    return state
