"""From decoded images to what a model takes, a batch at a time."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hanse.arrays import Array, Integers
from hanse.data.images.decoding import Size
from hanse.data.tensors import Tensors
from hanse.study.settings import Settings

CHANNELS = 3  # For grey images too, so that the model does not depend on how any site saved its files.
CONTRASTS = (0.2, 1.8)
MOST_BRIGHTENING = 63  # Of 255 levels.


@dataclass(frozen=True)
class Framing:
    """The window of each image that the model sees, and how training varies it."""

    window: Size
    moves: bool = False
    flips: bool = False
    jitters: bool = False

    @classmethod
    def of(cls, settings: Settings, size: Size) -> "Framing":
        asked = settings.data.augment
        if asked is None:
            # Sides and grey levels carry meaning in medical images, and a finding may lie at the edge.
            return cls(size, moves=True)
        is_cut = "crop" in asked and settings.model.name == "cnn"
        window = (size[0] - size[0] // 4, size[1] - size[1] // 4) if is_cut else size
        return cls(window, "crop" in asked, "flip" in asked, "jitter" in asked)


def as_tensors(pixels: Array, framing: Framing) -> Tensors:
    (height, width), is_varied = framing.window, framing.moves or framing.flips or framing.jitters
    top, left = (pixels.shape[2] - height) // 2, (pixels.shape[3] - width) // 2
    centres = pixels[:, :, top : top + height, left : left + width]

    def fetch(rows: Integers) -> Array:
        return _standardised(centres[rows].astype(np.float32))

    def augmented(rows: Integers, seed: int) -> Array:
        random = np.random.default_rng(seed)
        batch = _moved(pixels[rows], framing.window, random) if framing.moves else centres[rows]
        if framing.flips:
            chosen = random.random(len(rows)) < 0.5
            batch[chosen] = batch[chosen, :, :, ::-1]
        values = batch.astype(np.float32, order="C")
        return _standardised(_jittered(values, random) if framing.jitters else values)

    shape = (CHANNELS, height, width)
    return Tensors(fetch, np.arange(len(pixels)), shape, "float32", augmented=augmented if is_varied else None)


def _moved(batch: Array, window: Size, random: np.random.Generator) -> Array:
    if batch.shape[2:] == window:
        batch = np.pad(batch, [(0, 0), (0, 0), *((side // 8, side // 8) for side in window)], mode="edge")
    windows = sliding_window_view(batch, (1, 1, *window))[..., 0, 0, :, :]
    tops, lefts = (random.integers(places, size=len(batch)) for places in windows.shape[2:4])
    return windows[np.arange(len(batch)), :, tops, lefts]


def _jittered(values: Array, random: np.random.Generator) -> Array:
    contrast = random.uniform(*CONTRASTS, (len(values), 1, 1, 1)).astype(np.float32)
    brightening = random.uniform(-MOST_BRIGHTENING, MOST_BRIGHTENING, contrast.shape).astype(np.float32)
    means = values.mean(axis=(2, 3), keepdims=True)
    values *= contrast
    values += means * (1 - contrast) + brightening
    return values.clip(0, 255, out=values)  # Without saturation, standardising would undo nearly all of it.


def _standardised(values: Array) -> Array:
    values -= values.mean(axis=(1, 2, 3), keepdims=True)
    deviations = np.sqrt(np.square(values).mean(axis=(1, 2, 3), keepdims=True))
    values /= np.maximum(deviations, np.float32((CHANNELS * values.shape[2] * values.shape[3]) ** -0.5))
    return values if values.shape[1] == CHANNELS else values.repeat(CHANNELS, axis=1)
