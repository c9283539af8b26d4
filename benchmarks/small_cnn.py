"""The 2-CNN's shape for images of 16 x 16 pixels, with a fortieth of its weights."""

from torch import nn


def build():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(256, 96), nn.ReLU(), nn.Linear(96, 10)),
    )
