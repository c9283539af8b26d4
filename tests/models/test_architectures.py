"""The convolutional models, against their published definitions."""

import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

import hanse
from hanse.data.schema import Schema, Target
from hanse.errors import InputError
from hanse.models.architectures import ARCHITECTURES
from hanse.models.architectures.cnn import LocalResponseNorm
from hanse.study.settings import Model


def build(name, shape, depth=None, classes=10):
    target = Target("label", "classification", [str(label) for label in range(classes)])
    return ARCHITECTURES[name](Schema(target, [], 100, tensor_shape=shape), Model(name=name, depth=depth))


@pytest.mark.parametrize(
    ("name", "side", "depth", "count"),
    [
        ("cnn", 24, None, 1_068_298),
        ("cnn", 32, None, 1_756_426),
        ("resnet", 32, None, 272_474),
        ("resnet", 32, 18, 11_173_962),
        ("resnet", 32, 34, 21_282_122),
        ("resnet", 32, 50, 23_520_842),
        ("resnet", 224, 50, 25_557_032 - 990 * 2049),  # ImageNet's, with 10 classes for 1,000.
    ],
)
def test_parameter_counts(name, side, depth, count):
    with torch.device("meta"):
        module = build(name, [3, side, side], depth)
    assert sum(parameter.numel() for parameter in module.parameters()) == count


@pytest.mark.parametrize("name", ["cnn", "resnet"])
@pytest.mark.parametrize("shape", [[1, 1, 2], [9, 14], [5, 7, 10], [3, 70, 33]])
def test_any_image_trains_even_alone_in_its_batch(name, shape):
    module = build(name, shape, classes=2)
    outputs = module(torch.rand(1, *shape))
    outputs.sum().backward()
    assert outputs.shape == (1, 1)
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())


def test_the_response_norm_is_the_usual_one():
    maps = (30 * torch.randn(2, 64, 3, 5, generator=torch.Generator().manual_seed(0))).requires_grad_()
    ours, usual = LocalResponseNorm(64)(maps), nn.LocalResponseNorm(9, alpha=0.001, beta=0.75, k=1)(maps)
    torch.testing.assert_close(ours, usual)
    torch.testing.assert_close(*(torch.autograd.grad(own.sum(), maps)[0] for own in (ours, usual)))


def test_tensors_of_bytes_train():
    digits = load_digits()
    images, labels = torch.tensor(digits.images * 15).byte()[:900], torch.tensor(digits.target)[:900]
    study = hanse.Study(
        sites={f"s{n}": (images[n::3], labels[n::3]) for n in range(3)},
        model={"name": "resnet", "depth": 8},
        training={"rounds": 4, "local_epochs": 2, "optimizer": "adam", "learning_rate": 0.005},
        simulation={"baselines": False},
    )
    assert hanse.simulate(study).metrics["accuracy"] > 0.6


@pytest.mark.parametrize("shape", [[12], [32, 32, 3]])
def test_other_shapes_are_refused(shape):
    with pytest.raises(InputError, match="channels, height, width"):
        build("cnn", shape)
