"""Image files: a folder for each class."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fednode.data.arrays import ArrayInputs
from fednode.data.raw import Raw, ReadRequest
from fednode.data.words import Text
from fednode.errors import UsageError
from fednode.wire.layout import Array
from fednode.wording import counted

MAX_PIXEL_BYTES = 2**32
_GREY_MODES = ("1", "L", "LA")


def read_images(root: Path, files: list[Path], request: ReadRequest, skipped: int = 0) -> Raw:
    """An image's class is the name of its folder directly under `root`."""
    names = [file.relative_to(root) for file in files]
    labels = None
    if request.labelled:
        if loose := [name for name in names if len(name.parts) == 1]:
            raise UsageError(f"{root / loose[0]} has no class; put each image in a folder named after its class")
        labels = Text.of(np.array([name.parts[0] for name in names]))

    size = request.reading.image_size
    first = _pixels(files[0], size)
    if first.size * len(files) > MAX_PIXEL_BYTES:
        raise UsageError(
            f"{root}: {len(files):,} images of {first.shape[1]}x{first.shape[2]} take over "
            f"{MAX_PIXEL_BYTES >> 30} GiB; set a smaller data.image_size, or give a torch Dataset, which is read lazily"
        )
    x = np.empty((len(files), *first.shape), np.uint8)
    threads = ThreadPoolExecutor(4)
    try:
        for index, pixels in enumerate(threads.map(lambda file: _pixels(file, size), files)):
            if pixels.shape[1:] != x.shape[2:]:
                raise UsageError(
                    f"{files[index]} is {pixels.shape[1]}x{pixels.shape[2]} pixels, but {files[0]} is "
                    f"{x.shape[2]}x{x.shape[3]}; set data.image_size to resize them all"
                )
            if len(pixels) > x.shape[1]:
                x = x.repeat(3, axis=1)
            x[index] = pixels
    finally:
        threads.shutdown(cancel_futures=True)
    notes = (f"{root}: {counted(skipped, 'other file')} not used",) if skipped else ()
    origins = np.array([name.as_posix() for name in names])
    inputs = ArrayInputs(str(root), x)
    return Raw(str(root), inputs, labels, np.arange(len(x)), lambda row: str(files[row]), notes=notes, origins=origins)


def _pixels(file: Path, size: tuple[int, int] | None) -> Array:
    try:
        with Image.open(file) as opened:
            if opened.mode.startswith(("I", "F")):
                raise UsageError(f"{file} has more than 8 bits a channel; scale it to floats in an npz file")
            image = ImageOps.exif_transpose(opened).convert("L" if opened.mode in _GREY_MODES else "RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"{file} cannot be read as an image ({error}); replace or remove it") from None
    if size:
        image = image.resize((size[1], size[0]), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
