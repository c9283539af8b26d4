"""Any torch module, seen as the named arrays that travel."""

import copy
import hashlib
import inspect
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hanse.arrays import Array, Floats, Named
from hanse.data.schema import Schema
from hanse.data.tensors import Tensors, as_array
from hanse.errors import InputError
from hanse.models.architectures import ARCHITECTURES
from hanse.models.speedups import pool_before_relu, set_convolution_layout
from hanse.models.tasks import task_for
from hanse.seeds import derive_seed
from hanse.study.code import Code, running_users_code
from hanse.study.settings import Model
from hanse.study.study import OwnCode

VALUES_PER_SCORING_BATCH = 1 << 20


CPU = torch.device("cpu")


def device_for(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else CPU
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f'\'training.device\' is "{name}", but torch finds no such GPU here. Use "auto".')
    return device


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Torch's generators, seeded for the block and then left as the caller had them."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index or 0])
    before = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, before, strict=True):
            generator.set_state(state)


def to_wire(tensor: Tensor, copy: bool = False) -> Array:
    """Half-precision values widen exactly to float32, and integers and flags to int64."""
    if not tensor.is_floating_point():
        return tensor.detach().to("cpu", torch.int64, copy=copy).numpy()
    wide = torch.float64 if tensor.dtype == torch.float64 else torch.float32
    return tensor.detach().to("cpu", wide, copy=copy).contiguous().numpy()


class Network:
    """Trainable weights and persistent buffers travel, a tied tensor once. Frozen weights stay."""

    def __init__(
        self,
        model: Model,
        own: OwnCode | None,
        schema: Schema,
        seed: int,
        device: torch.device = CPU,
        is_mixed: bool = False,
        is_for_training: bool = False,
    ) -> None:
        self.device, self.is_mixed, self._is_for_training = device, is_mixed, is_for_training
        self.schema, self._recipe = schema, (model, own, seed)
        self._width = task_for(schema.target).outputs
        self.scoring_batch_size = max(2, VALUES_PER_SCORING_BATCH // max(schema.input_count, 256))
        self._build()

    def _build(self) -> None:
        model, own, seed = self._recipe
        schema, self._is_fresh, self._is_channels_last = self.schema, True, False
        with seeded(derive_seed(seed, "initial weights")):
            self.module = _module(model, own, schema).to(self.device)  # Built on the CPU, so alike everywhere.
            self._float = next((p.dtype for p in self.module.parameters() if p.is_floating_point()), torch.float32)
            shape = schema.tensor_shape if schema.tensor_shape is not None else [schema.input_count]
            example = np.zeros((2, *shape), schema.tensor_dtype)
            self.outputs(example)  # Also gives lazy layers their shapes.
        if self._is_for_training:
            self._speed_up(example)
        self.trainable = {name: p for name, p in self.module.named_parameters() if p.requires_grad}
        persistent = self.module.state_dict().keys()
        self._buffer_names = [name for name, _ in self.module.named_buffers() if name in persistent]
        if not self.trainable:
            raise InputError("The model has no trainable weights.")
        if any(tensor.is_complex() for tensor in self.travelling().values()):
            raise InputError("The model has complex weights. Store them as pairs with torch.view_as_real.")

    def _speed_up(self, example: Array) -> None:
        pool_before_relu(self.module)
        self._is_channels_last = set_convolution_layout(self.module, torch.channels_last)
        try:
            self.outputs(example)
        except InputError:  # As when it calls `view` on a convolution's outputs.
            self._is_channels_last = not set_convolution_layout(self.module, torch.contiguous_format)

    def precision(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16) if self.is_mixed else nullcontext()

    def time_when_done(self) -> float:
        """A GPU works on after the calls to it have returned."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter()

    def as_tensor(self, array: Array) -> Tensor:
        """On the device. On a CPU it shares the array's memory where torch can."""
        return torch.from_numpy(array if array.flags.writeable else array.copy()).to(self.device)

    def travelling(self) -> dict[str, Tensor]:
        # Buffers are looked up each time, because a module may replace one rather than change it in place.
        return {**self.trainable, **{name: self.module.get_buffer(name) for name in self._buffer_names}}

    def initial_weights(self) -> Named:
        if not self._is_fresh:
            self._build()  # Again from the seed, which is cheaper in memory than a copy kept for the purpose.
        return {name: to_wire(tensor, copy=True) for name, tensor in self.travelling().items()}

    @torch.no_grad()
    def load(self, weights: Named) -> None:
        self._is_fresh = False
        for name, tensor in self.travelling().items():
            tensor.copy_(self.as_tensor(weights[name]))

    @cached_property
    def signature(self) -> dict[str, str]:
        """What must be the same at every site: shapes, types, and the values of what does not travel."""
        described = {name: f"{t.dtype} {list(t.shape)}" for name, t in self.travelling().items()}
        for name, frozen in self.module.named_parameters():
            if not frozen.requires_grad:
                described[name] = f"frozen {hashlib.sha256(np.ascontiguousarray(to_wire(frozen)).data).hexdigest()}"
        return described

    def state(self) -> dict[str, Tensor]:
        """For `load_state_dict`. A tied tensor is repeated under each name, as that expects."""
        state, storages = {}, set()
        for name, tensor in self.module.state_dict().items():
            if isinstance(tensor, Tensor):
                storage = tensor.untyped_storage()
                is_shared = storage.data_ptr() in storages or storage.nbytes() != tensor.nbytes
                state[name] = tensor.to("cpu", copy=is_shared).contiguous()
                storages.add(storage.data_ptr())
        return state

    def as_input(self, inputs: Array) -> Tensor:
        tensor = self.as_tensor(np.ascontiguousarray(inputs))
        tensor = tensor.to(self._float) if tensor.is_floating_point() else tensor
        return (
            tensor.contiguous(memory_format=torch.channels_last)
            if self._is_channels_last and tensor.ndim == 4
            else tensor
        )

    def for_task(self, raw: Any) -> Tensor:
        """A module's outputs in the task's form: (rows, 1), or (rows, classes) for more than two classes."""
        raw = getattr(raw, "logits", raw)
        if not isinstance(raw, Tensor) or raw.ndim not in (1, 2):
            raise InputError("The model must return one tensor, of shape (rows,) or (rows, outputs).")
        outputs = raw[:, None] if raw.ndim == 1 else raw
        classes = self.schema.target.classes
        if outputs.shape[1] > len(classes) > 0 and all(c.isdigit() and int(c) < outputs.shape[1] for c in classes):
            outputs = outputs[:, [int(label) for label in classes]]  # Some of its classes have no rows here.
        if len(classes) == outputs.shape[1] == 2:
            outputs = outputs[:, 1:] - outputs[:, :1]
        if outputs.shape[1] != self._width:
            needed = f"{len(classes)}, one for each class" if classes else "1"
            raise InputError(f"The model gives {outputs.shape[1]} outputs for a row, but this task needs {needed}.")
        return outputs

    @torch.no_grad()
    def outputs(self, inputs: Array | Tensors) -> Floats:
        self.module.eval()
        size = self.scoring_batch_size
        with (
            running_users_code(f"The model failed on a batch of rows with {self.schema.input_count} inputs"),
            self.precision(),
        ):
            batches = [
                as_array(self.for_task(self.module(self.as_input(inputs[start : start + size]))))
                for start in range(0, len(inputs), size)
            ]
        return np.concatenate([np.empty((0, self._width)), *batches], dtype=np.float64)


def _module(model: Model, own: OwnCode | None, schema: Schema) -> nn.Module:
    if own is None:
        return ARCHITECTURES[model.name](schema, model)
    with running_users_code("The model could not be built"):
        if isinstance(own, nn.Module):
            return copy.deepcopy(own)  # The caller's module is never changed.
        build = own.load() if isinstance(own, Code) else own
        module = build(*_sizes_for(build, schema))
    if not isinstance(module, nn.Module):
        raise InputError(f"The model's function must return a torch.nn.Module, not {type(module).__name__}.")
    return module


def _sizes_for(build: Callable[..., Any], schema: Schema) -> list[int]:
    """The numbers of inputs and outputs, for a function that takes them."""
    sizes = {"inputs": schema.input_count, "outputs": len(schema.target.classes) or 1}
    parameters = inspect.signature(build).parameters.values()
    wanted = itertools.takewhile(
        lambda p: p.kind <= p.POSITIONAL_OR_KEYWORD and (p.default is p.empty or p.name in sizes), parameters
    )
    return [sizes.get(p.name, size) for p, size in zip(wanted, sizes.values(), strict=False)]
