"""Seeded samples of the questions on which rows disagree or err, with their photos."""

import base64
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from PIL import Image

from vqalab.data.features import BOXES
from vqalab.data.image_refs import ImageRef
from vqalab.errors import InputError
from vqalab.report.page.samples import ScoredRun, TestSet
from vqalab.store.cache import StageCache
from vqalab.store.keys import key_of
from vqalab.study.folder import StudyFolder

SEED = 0
_PHOTOS = "photos.json"
_DISAGREEMENTS, _ERRORS = 30, 100
# With these, the photos take at most 9 MB of the page, and what the rows said of them about 7.
_MOST_QUESTIONS, _MOST_PHOTO_BYTES = 600, 11_000
_PHOTO_SIDE, _ATTENTION_SIDE, _LONGEST_TEXT = 224, 14, 300
_TEXTS = ("answer", "choice", "explanation", "extracted_concept")
_QUESTION_COLUMNS = (
    "id",
    "question",
    "question_type",
    "answer",
    "answers",
    "image",
    "entities",
    "entity_names",
)


def example_sets(
    sets: Sequence[TestSet], cache: StageCache, folder: StudyFolder
) -> list[dict[str, Any]]:
    pictures: dict[str, ImageRef] = {}
    made = [_example_set(own, _MOST_QUESTIONS // len(sets), pictures, cache) for own in sets]
    photos = _photos(pictures, folder)
    for own in made:
        own["photos"] = {q["photo"]: photos.get(q["photo"]) for q in own["questions"].values()}
    return made


def _example_set(
    tested: TestSet, most: int, pictures: dict[str, ImageRef], cache: StageCache
) -> dict[str, Any]:
    questions = tested.dataset.split.test.select(*_QUESTION_COLUMNS).read()
    judged = [_judged(run) for run in tested.runs]
    # One order for all lists, so that they share most of their questions.
    order = np.random.default_rng(SEED).permutation(questions.num_rows)
    found = {
        f"{n}": ((own["credit"].to_numpy() == 0) & tested.counted, _ERRORS)
        for n, own in enumerate(judged)
    }
    for (first, one), (second, other) in combinations(enumerate(judged), 2):
        differs = pc.not_equal(one["said"], other["said"]).to_numpy()
        found[f"{first}-{second}"] = (differs, _DISAGREEMENTS)
    lists = {name: order[mask[order]][:size] for name, (mask, size) in found.items()}
    while len(rows := np.unique(np.concatenate(list(lists.values())))) > most:
        lists = {name: own[: math.floor(0.9 * len(own))] for name, own in lists.items()}

    shown = {}
    files = tested.runs[0].cell.model.data.images.files
    for row, own in zip(rows.tolist(), questions.take(rows).to_pylist(), strict=True):
        picture = ImageRef(files[own["image"]], own["image"], own["entities"], own["entity_names"])
        pictures[photo := key_of(picture[1:])] = picture
        texts = {name: own[name][:_LONGEST_TEXT] for name in _QUESTION_COLUMNS[:4]}
        references = list(dict.fromkeys(own["answers"]))[:10]
        shown[row] = texts | {"photo": photo, "references": "; ".join(references)[:_LONGEST_TEXT]}
    images = questions["image"].take(rows).to_pylist()
    return {
        "title": tested.title,
        "total": questions.num_rows,
        "questions": shown,
        "lists": {
            name: {"count": int(found[name][0].sum()), "rows": own.tolist()}
            for name, own in lists.items()
        },
        "runs": [
            {
                "label": run.summary.label,
                "seed": run.cell.model.seed,
                "replies": dict(zip(shown, _replies(run, own, rows, images, cache), strict=True)),
            }
            for run, own in zip(tested.runs, judged, strict=True)
        ],
    }


def _judged(run: ScoredRun) -> pa.Table:
    """What it `said` to each question and its `credit`, in the order of the ids."""
    scores = run.scores.table("scores")
    said = run.answers
    if run.scores.facts["protocol"]["evaluator"] == "vcr" and "choice" in scores.column_names:
        said = scores["choice"]
    return pa.table({"said": said.cast(pa.string()).fill_null(""), "credit": scores["credit"]})


def _replies(
    run: ScoredRun, judged: pa.Table, rows: np.ndarray, images: Sequence[str], cache: StageCache
) -> Iterator[dict[str, Any]]:
    schema = pq.read_schema(run.predictions / "predictions.parquet")
    present = [field.name for field in schema if _can_be_shown(field.name, field.type)]
    table = run.predictions.table("predictions", ["id", *present])
    said = table.take(pc.sort_indices(table["id"]).take(rows)).to_pylist()
    boxes = _boxes(run, images, cache) if "attention" in present else None
    for number, (own, credit) in enumerate(zip(said, judged["credit"].take(rows), strict=True)):
        reply: dict[str, Any] = {
            n: str(own[n])[:_LONGEST_TEXT] for n in _TEXTS if own.get(n) is not None
        }
        reply["credit"] = round(credit.as_py() or 0, 2)
        if math.isfinite(confidence := own.get("confidence") or math.nan):
            reply["confidence"] = round(confidence, 3)
        if own.get("concepts"):
            reply["concepts"] = ", ".join(own["concepts"])[:_LONGEST_TEXT]
        if own.get("attention"):
            reply |= _attention(np.array(own["attention"], np.float32), boxes and boxes[number])
        yield reply


def _can_be_shown(name: str, kind: pa.DataType) -> bool:
    """A user's family may mean something else by the same name."""
    item = getattr(kind, "value_type", pa.null())
    fits = {
        "confidence": pa.types.is_floating(kind),
        "concepts": pa.types.is_string(item),
        "attention": pa.types.is_floating(item),
    }
    return fits.get(name, name in _TEXTS)


def _boxes(run: ScoredRun, images: Sequence[str], cache: StageCache) -> list[np.ndarray] | None:
    """Of imported regions; a backbone's form a square grid."""
    if run.cell.model.recipe.features.regions is None:
        return None
    features = run.cell.model.members[0].setup.features()
    if not all(map(cache.find, features.shards)):
        return [np.zeros((0, 4))] * len(images)
    reader = features.open(cache.workspace)
    return list(np.load(reader.shards[0] / BOXES, mmap_mode="r")[reader.rows_of(images)])


def _attention(weights: np.ndarray, boxes: Any) -> dict[str, str]:
    """A small square of bytes, whatever the regions."""
    side = math.isqrt(len(weights))
    if boxes is not None and len(boxes) == len(weights):
        centres = (np.arange(_ATTENTION_SIDE) + 0.5) / _ATTENTION_SIDE
        inside = (boxes[:, :2, None] <= centres) & (
            centres <= boxes[:, 2:, None]
        )  # [box, axis, cell]
        grid = np.einsum("b,by,bx->yx", weights, inside[:, 1], inside[:, 0])
    elif boxes is None and side**2 == len(weights):
        size = (min(side, _ATTENTION_SIDE),) * 2
        grid = np.asarray(
            Image.fromarray(weights.reshape(side, side)).resize(size, Image.Resampling.BOX)
        )
    else:
        return {}
    if not grid.max() > 0:
        return {}
    return {
        "attention": base64.b64encode((255 * grid / grid.max()).astype(np.uint8).tobytes()).decode()
    }


def _photos(pictures: Mapping[str, ImageRef], folder: StudyFolder) -> dict[str, str]:
    """They are kept, since the next report may be made on a machine without the data."""
    earlier = (folder.stored_report / _PHOTOS).read_json({})
    with ThreadPoolExecutor() as pool:
        made = pool.map(lambda key: earlier.get(key) or _thumbnail(pictures[key]), pictures)
        photos = {key: photo for key, photo in zip(pictures, made, strict=True) if photo}
    if photos.keys() - earlier.keys():
        (folder.report / _PHOTOS).write_json(photos)
    return photos


def _thumbnail(picture: ImageRef) -> str | None:
    try:
        image = picture.load()
    except InputError:
        return None
    image.thumbnail((_PHOTO_SIDE, _PHOTO_SIDE))
    for quality in (80, 60, 30, 5):
        image.save(stream := io.BytesIO(), "JPEG", quality=quality)
        if stream.tell() <= _MOST_PHOTO_BYTES:
            break
    return base64.b64encode(stream.getvalue()).decode()
