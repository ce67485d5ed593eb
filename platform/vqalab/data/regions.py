"""Bottom-up region features (Anderson et al., 2018), imported from their TSV files."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from vqalab.data.features import BOXES, FEATURES
from vqalab.data.objects import ImageNames, identity
from vqalab.errors import InputError
from vqalab.store.arrays import ArrayWriter
from vqalab.store.files import File, HashedFile
from vqalab.store.work_item import StageRun

# Where an image's width and height stand, by the number of columns: the authors', and LXMERT's.
_SIZE_COLUMNS = {6: (1, 2), 10: (2, 1)}
_LONGEST_LINE = 2**26


def import_regions(
    run: StageRun, files: Sequence[HashedFile], images: ImageNames
) -> dict[str, Any]:
    """Two passes, so that a missing image shows before gigabytes are written."""
    sources = [own.file for own in files]
    listed: dict[str, str] = {}
    for place, line in _lines(sources):
        if b"\t" in line:
            listed.setdefault(_name(line), place)
    if not listed:
        raise InputError(f"{sources[0]}: no line has columns between tabs")
    digests_at: dict[str, list[str]] = {}
    for digest, name in images.matched(listed, sources[0]).items():
        digests_at.setdefault(listed[name], []).append(digest)

    count = len(images.names)
    features, boxes = (
        ArrayWriter(run.output / FEATURES, count),
        ArrayWriter(run.output / BOXES, count),
    )
    order, shape = list[str](), None
    for place, line in _lines(sources):
        for digest in digests_at.get(place, ()):
            own, corners = _parsed(line, place)
            if (shape := shape or own.shape) != own.shape:
                raise InputError(
                    f"{place}: {own.shape[0]} regions of {own.shape[1]} values, after {shape[0]} "
                    f"of {shape[1]}; use the files that have 36 regions for every image"
                )
            scale = np.sqrt(np.square(own, dtype=np.float64).mean()) or 1  # as a backbone's are
            features.append((own / scale).astype(np.float16)[None])
            boxes.append(corners.astype(np.float16)[None])
            order.append(digest)
    run.output.save_json("images", order)
    return {"shape": shape}


def _lines(files: Sequence[File]) -> Iterator[tuple[str, bytes]]:
    for file in files:
        with file.open() as stream:
            for number, line in enumerate(iter(lambda: stream.readline(_LONGEST_LINE), b""), 1):
                if len(line) == _LONGEST_LINE:
                    raise InputError(f"{file}, line {number}: longer than {_LONGEST_LINE:,} bytes")
                if not line.isspace():
                    yield f"{file}, line {number}", line


def _name(line: bytes) -> str:
    """LXMERT's files name a photo without its suffix."""
    name = line[: line.find(b"\t")].decode("utf-8-sig", "replace").strip(' "')
    return identity(f"{name}.jpg" if name.startswith("COCO_") and "." not in name else name)


def _parsed(line: bytes, place: str) -> tuple[np.ndarray, np.ndarray]:
    """Its features, and its boxes as shares of the image's sides."""
    fields = [field.strip(b' "') for field in line.strip().split(b"\t")]
    if len(fields) not in _SIZE_COLUMNS:
        raise InputError(f"{place}: expected 6 or 10 columns between tabs, not {len(fields)}")
    try:
        sides = [float(fields[column]) for column in _SIZE_COLUMNS[len(fields)]]
        boxes, features = (
            np.frombuffer(base64.b64decode(own, validate=True), "<f4").reshape(int(fields[-3]), -1)
            for own in fields[-2:]
        )
        if not np.isfinite(features).all() or min(sides) <= 0:
            raise ValueError("a value is not finite")
        return features, boxes / np.array(sides * 2)
    except ValueError as error:
        raise InputError(f"{place}: not boxes and features in base64 ({error})") from None
