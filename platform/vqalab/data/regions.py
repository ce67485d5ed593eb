"""Bottom-up region features (Anderson et al., 2018), imported from their TSV files."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from vqalab.data.features import BOXES, FEATURES
from vqalab.data.objects import ImageNames, canonical_name
from vqalab.errors import InputError
from vqalab.store.arrays import ArrayWriter
from vqalab.store.files import File, HashedFile
from vqalab.store.work_item import StageRun

# These are the columns of an image's width and height, by the file's number of columns.
# The authors' files have 6, and LXMERT's have 10.
_SIZE_COLUMNS = {6: (1, 2), 10: (2, 1)}
_MAX_LINE_BYTES = 2**26


def import_regions(
    run: StageRun, files: Sequence[HashedFile], images: ImageNames
) -> dict[str, Any]:
    """Save the features and boxes of `images`, from TSV files with one line for each image.

    The files are read twice, so that a missing image shows before gigabytes are written.
    """
    sources = [hashed.file for hashed in files]
    place_of: dict[str, str] = {}
    for place, line in _read_lines(sources):
        if b"\t" in line:
            place_of.setdefault(_image_name(line), place)
    if not place_of:
        raise InputError(f"{sources[0]}: no line has columns between tabs")
    digests_at: dict[str, list[str]] = {}
    for digest, name in images.match(place_of, sources[0]).items():
        digests_at.setdefault(place_of[name], []).append(digest)

    feature_writer = ArrayWriter(run.output / FEATURES, len(images.names))
    box_writer = ArrayWriter(run.output / BOXES, len(images.names))
    order, shape = list[str](), None
    for place, line in _read_lines(sources):
        for digest in digests_at.get(place, ()):
            features, boxes = _parse_line(line, place)
            shape = shape or features.shape
            if features.shape != shape:
                raise InputError(
                    f"{place}: {len(features)} regions of {features.shape[1]} values, after "
                    f"{shape[0]} of {shape[1]}; use the files that have 36 regions for every image"
                )
            # Like a backbone's features, these are scaled to a mean square of one.
            scale = np.sqrt(np.square(features, dtype=np.float64).mean()) or 1
            feature_writer.append((features / scale).astype(np.float16)[None])
            box_writer.append(boxes.astype(np.float16)[None])
            order.append(digest)
    run.output.save_json("images", order)
    return {"shape": shape}


def _read_lines(files: Sequence[File]) -> Iterator[tuple[str, bytes]]:
    """Yield the place and the bytes of each line that is not blank."""
    for file in files:
        with file.open() as stream:
            for number, line in enumerate(iter(lambda: stream.readline(_MAX_LINE_BYTES), b""), 1):
                place = f"{file}, line {number}"
                if len(line) == _MAX_LINE_BYTES:
                    raise InputError(f"{place}: longer than {_MAX_LINE_BYTES:,} bytes")
                if not line.isspace():
                    yield place, line


def _image_name(line: bytes) -> str:
    """Return the image that a line is about. LXMERT's files name it without its suffix."""
    name = line[: line.find(b"\t")].decode("utf-8-sig", "replace").strip(' "')
    return canonical_name(f"{name}.jpg" if name.startswith("COCO_") and "." not in name else name)


def _parse_line(line: bytes, place: str) -> tuple[np.ndarray, np.ndarray]:
    """Return features of [regions, channels], and boxes of [regions, 4] as shares of the sides."""
    fields = [field.strip(b' "') for field in line.strip().split(b"\t")]
    if len(fields) not in _SIZE_COLUMNS:
        raise InputError(f"{place}: expected 6 or 10 columns between tabs, not {len(fields)}")
    try:
        sides = [float(fields[column]) for column in _SIZE_COLUMNS[len(fields)]]
        boxes, features = (
            np.frombuffer(base64.b64decode(text, validate=True), "<f4").reshape(int(fields[-3]), -1)
            for text in fields[-2:]
        )
        if not np.isfinite(features).all() or min(sides) <= 0:
            raise ValueError("a value is not finite")
        return features, boxes / np.array(sides * 2)
    except ValueError as error:
        raise InputError(f"{place}: not boxes and features in base64 ({error})") from None
