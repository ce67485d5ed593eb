"""Finding, checking and decoding a dataset's images."""

import io
import os
import re
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image, ImageOps

from vqalab.errors import InputError
from vqalab.store.files import File, digests, members
from vqalab.store.keys import Keyed, digest, key_of
from vqalab.store.workspace import Workspace

MAX_PIXELS = 80_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
_COCO_NAME = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})\.jpg", re.IGNORECASE)

Locator = Callable[[str], File | None]
"""Gives the file for a value of the `image` column, or None if there is none."""


@dataclass(frozen=True)
class ImageSet(Keyed):
    """A dataset's images. An image's identity is the hash of its bytes."""

    digests: dict[str, str]
    """By the name that the questions use."""
    files: dict[str, File]
    """By digest."""

    @classmethod
    def check(
        cls,
        questions: pa.Table,
        root: Path,
        locate: Locator,
        workspace: Workspace | None,
        problems: list[str],
        earlier: "ImageSet | None" = None,
    ) -> "ImageSet":
        """Hash and test-decode every new or changed image. Each bad one is added to `problems`.

        One that is absent here is taken as `earlier` has it.
        """
        names = pc.unique(questions["image"]).to_pylist()
        known = earlier.digests if earlier else {}
        recalled = {n: known[n] for n in names if n in known and not _is_here(locate(n))}
        located = {name: file for name in names if name not in recalled and (file := locate(name))}
        results = digests(list(located.values()), workspace, f"images {root}", _checked_digest)
        outcomes = dict(zip(located, results, strict=True))
        good = {name: result for name, result in outcomes.items() if isinstance(result, str)}
        if bad := [name for name in names if name not in good and name not in recalled]:
            first_rows = pc.index_in(pa.array(bad), questions["image"].combine_chunks())
            records = questions["record"].take(first_rows).to_pylist()
            problems += [
                f"{record}: image {outcomes.get(name, f'{name} is not in {root}')}"
                for record, name in zip(records, bad, strict=True)
            ]
        files = {digest: earlier.files[digest] for digest in recalled.values()} if earlier else {}
        return cls(
            recalled | good, files | {digest: located[name] for name, digest in good.items()}
        )

    @cached_property
    def key(self) -> str:
        return key_of(self.digests)

    def digests_of(self, names: pa.ChunkedArray) -> pa.Array:
        rows = pc.index_in(names, pa.array(list(self.digests)))
        return pa.array(list(self.digests.values())).take(rows)


def with_images_at_hand(
    questions: pa.Table, locate: Locator, known: Container[str] = ()
) -> pa.Table:
    """Without the unlabelled questions if any lacks its image: those photos come separately."""
    labelled = pc.not_equal(questions["answer"], "")
    names = pc.unique(questions["image"].filter(pc.invert(labelled))).to_pylist()
    at_hand = all(name in known or _is_here(locate(name)) for name in names)
    return questions if at_hand else questions.filter(labelled)


def _is_here(file: File | None) -> bool:
    return file is not None and Path(file.path).exists()


def path_locator(root: Path) -> Locator:
    """For images named by their path inside the folder or zip `root`."""
    if root.is_dir():
        return lambda name: File(os.path.join(root, name))  # noqa: PTH118 (Path is slow in bulk)
    files = {file.member or "": file for file in members(root)}
    # Zipping a folder puts its name before every path.
    tops = {PurePosixPath(member).parts[0] for member in files}
    prefix = f"{tops.pop()}/" if len(tops) == 1 else ""
    return lambda name: files.get(name := name.removeprefix("./")) or files.get(prefix + name)


def coco_id(name: str) -> str | None:
    """A COCO photo's identity, from its file's name in 2014, 2015 or 2017."""
    match = _COCO_NAME.fullmatch(name.rpartition("/")[2])
    return match and str(int(match[1]))


def coco_locator(root: Path) -> Locator:
    """For photos named by COCO id, in `root`, its subfolders or its zips."""
    files: dict[str, File] = {}
    for file in _files_near(root):
        if id := coco_id(file.name):
            files.setdefault(id, file)
    return files.get


def _files_near(root: Path, depth: int = 2) -> Iterator[File]:
    if root.is_file():
        yield from members(root)
        return
    with os.scandir(root) as scan:
        # Plain files come before zips, and COCO 2014 before its 2017 copies.
        entries = sorted(
            scan, key=lambda own: (own.name.endswith(".zip"), "2017" in own.name, own.name)
        )
    for entry in entries:
        if entry.name.endswith(".zip"):
            yield from members(Path(entry.path))
        elif not entry.is_dir():
            yield File(entry.path)
        elif depth:
            yield from _files_near(Path(entry.path), depth - 1)


def decode_image(content: bytes) -> Image.Image:
    """An upright RGB image; transparent parts are white."""
    image = ImageOps.exif_transpose(_opened(content))
    if image.mode.startswith("I"):  # 16-bit grey would be clipped, not scaled
        image = image.convert("I").point(lambda value: value / 256).convert("L")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _opened(content: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(content), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"more than {MAX_PIXELS:,} pixels")
    return image


def check_header(content: bytes, name: object) -> None:
    """Its format and size, without decoding it."""
    with _reading(name):
        _opened(content)


def decode_checked(content: bytes, name: object) -> Image.Image:
    with _reading(name):
        return decode_image(content)


def _checked_digest(file: File) -> str:
    content = file.read_bytes()
    with _reading(file):
        image = _opened(content)
        image.draft("L", (1, 1))  # a JPEG is then read whole but decoded at an eighth of its size
        image.load()
    return digest(content)


@contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError:
        raise InputError(f"{name}: not a readable {', '.join(_FORMATS)} image") from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        raise InputError(f"{name}: cannot be decoded: {error}") from None
