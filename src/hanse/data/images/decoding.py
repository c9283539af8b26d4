"""From image files to bytes in memory."""

import io
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from hanse.arrays import Array
from hanse.data.images.listing import Encoded
from hanse.errors import InputError

Size = tuple[int, int]  # Height and width.

MOST_PIXELS = 80_000_000  # Of one file, checked before it is unpacked.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM")  # Some of Pillow's others start programs.
_IMAGES_PER_TASK = 64
_FEWEST_PIXELS_FOR_THREADS = 128 * 128  # Below it the time goes to Python, and threads only contend.
_STRETCHED = "Images of more than 8 bits were each scaled to 256 levels, from their darkest to their brightest pixel."
_FLATTENED = "Transparent parts of images were made black."


def decode_all(images: Sequence[Encoded], size: Size | None) -> tuple[Array, list[str]]:
    """uint8 (images, channels, height, width), with one channel if all are grey, and notes on what was changed."""
    notes: set[str] = set()
    shape = _decode(images[0], size, notes).shape[1:]
    _check_memory(len(images) * shape[0] * shape[1])

    def decode_run(start: int) -> Array:
        run = []
        for image in images[start : start + _IMAGES_PER_TASK]:
            run.append(_decode(image, size, notes))
            if (own := run[-1].shape[1:]) != shape:
                raise InputError(
                    "The images differ in size. Set 'data.image_size' to bring them to one.",
                    evidence=f"{image.place} is {own[0]} x {own[1]}, and {images[0].place} {shape[0]} x {shape[1]}",
                )
        return np.stack(np.broadcast_arrays(*run))

    is_heavy = size is not None or shape[0] * shape[1] >= _FEWEST_PIXELS_FOR_THREADS
    starts = range(0, len(images), _IMAGES_PER_TASK)
    pixels = np.empty((len(images), 1, *shape), np.uint8)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8) if is_heavy else 1) as pool:
        for start, run in zip(starts, pool.map(decode_run, starts), strict=True):
            if run.shape[1] > pixels.shape[1]:
                _check_memory(3 * pixels.size)
                grey, pixels = pixels[:start], np.empty((len(images), 3, *shape), np.uint8)
                pixels[:start] = grey
            pixels[start : start + len(run)] = run
    return pixels, sorted(notes)


def _check_memory(needed: int) -> None:
    if hasattr(os, "sysconf") and needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise InputError(
            "The decoded images would not fit in this machine's memory. Set a smaller 'data.image_size'.",
            evidence=f"they need {needed / 2**30:,.0f} GiB",
        )


def _decode(encoded: Encoded, size: Size | None, notes: set[str]) -> Array:
    content = encoded.content
    try:
        if isinstance(content, Path) and not content.is_file():
            raise InputError("An image's file does not exist. Paths are relative to the table's file.")
        with Image.open(content if isinstance(content, Path) else io.BytesIO(content), formats=_FORMATS) as opened:
            _check_header(opened)
            ImageOps.exif_transpose(opened, in_place=True)
            image = _grey_or_rgb(opened, notes)
            pixels = np.asarray(image if size is None else image.resize(size[::-1], Image.Resampling.BILINEAR))
    except InputError as error:
        error.evidence = encoded.place
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputError(f"An image has more than {MOST_PIXELS:,} pixels.", evidence=encoded.place) from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's readers raise many kinds of error on damaged files.
        detail = "" if isinstance(error, UnidentifiedImageError) else f": {error}"
        raise InputError(
            f"An image is damaged, cannot be read, or is in none of the formats {', '.join(_FORMATS)}.",
            evidence=encoded.place + detail,
        ) from None
    return pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1)


def _check_header(image: Image.Image) -> None:
    if image.width * image.height > MOST_PIXELS:
        raise Image.DecompressionBombError
    if getattr(image, "is_animated", False) and image.format != "MPO":  # A camera's JPEG, with a preview.
        raise InputError("An image has several frames or pages. Save each as a file of its own.")
    # Pillow keeps only the high byte of these, which would leave 12-bit values with 16 levels.
    layouts = (str(tile.args) for tile in getattr(image, "tile", ()))
    if image.mode in ("RGB", "RGBA") and any(";16B" in own or ";16L" in own or ";16N" in own for own in layouts):
        raise InputError("An image has several channels of 16 bits. Save it with 8 bits, or as 16-bit grey.")


def _grey_or_rgb(image: Image.Image, notes: set[str]) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255. Standardising undoes this scaling, whatever the bit depth was.
        values = np.asarray(image, np.float64)
        if not np.isfinite(values).all():
            raise InputError("An image has pixels that are not finite numbers.")
        notes.add(_STRETCHED)
        return Image.fromarray(np.rint((values - values.min()) * (255 / (np.ptp(values) or 1))).astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if np.asarray(image.getchannel("A")).min() < 255:
            notes.add(_FLATTENED)
            image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)
    return image if image.mode == mode else image.convert(mode)
