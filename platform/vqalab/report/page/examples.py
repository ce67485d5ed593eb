"""Seeded samples of the questions on which rows disagree or err, with their images.

The page's script, report.js, reads what this module returns.
"""

import base64
import io
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from PIL import Image

from vqalab.data.image_refs import ImageRef
from vqalab.errors import InputError, shortened
from vqalab.report.page.testsets import FirstRun, TestSet
from vqalab.store.keys import key_of
from vqalab.store.paths import map_in_threads
from vqalab.study.records import PREDICTIONS, JsonDict, ScoreRecord, StudyRecord

_SEED = 0
THUMBNAILS = "photos.json"  # Stored reports have this name for it.
_MAX_DISAGREEMENTS, _MAX_ERRORS = 30, 100
# With these limits, thumbnails take at most 9 MB of the page, and the rows' replies about 7.
_MAX_QUESTIONS, _MAX_THUMBNAIL_BYTES = 600, 11_000
_THUMBNAIL_SIDE, _ATTENTION_SIDE, _MAX_TEXT = 224, 14, 300
_QUESTION_TEXTS = ("id", "question", "question_type")
_REPLY_TEXTS = ("answer", "choice", "explanation", "extracted_concept")


def example_sets(test_sets: Sequence[TestSet], record: StudyRecord) -> list[JsonDict]:
    """Return each test set's sampled questions, with the runs' replies and the thumbnails."""
    images: dict[str, ImageRef] = {}
    examples = [_example_set(s, _MAX_QUESTIONS // len(test_sets), images) for s in test_sets]
    thumbnails = _load_thumbnails(images, record)
    for example in examples:
        keys = (question["image"] for question in example["questions"].values())
        example["thumbnails"] = {key: thumbnails.get(key) for key in keys}
    return examples


def run_key(tested: ScoreRecord) -> str:
    """Return the name under which a browser keeps the sorting of a run's errors.

    It follows the model, the questions and the answers given, and no label or file name.
    """
    stage = tested.predictions
    return key_of([stage.place.local.name, stage.manifest.get("checksums"), tested.labels.key])


def _example_set(test_set: TestSet, limit: int, images: dict[str, ImageRef]) -> JsonDict:
    """Sample up to `limit` questions, and add the images that they are about to `images`."""
    columns = (
        *_QUESTION_TEXTS,
        "answers",
        "choices",
        "explanations",
        "image",
        "entities",
        "entity_names",
    )
    table = test_set.dataset.split.test.select(*columns).read()
    lists, rows = _sample_lists(test_set, table.num_rows, limit)
    questions, files = {}, test_set.runs[0].cell.data.images.files
    for row, question in zip(rows.tolist(), table.take(rows).to_pylist(), strict=True):
        identity = question["image"], question["entities"], question["entity_names"]
        key = key_of(identity)
        images[key] = ImageRef(files[question["image"]], *identity)
        questions[row] = _question_texts(question) | {"image": key}
    runs, hashes = [], table["image"].take(rows).to_pylist()
    for run in test_set.runs:
        replies = dict(zip(questions, _read_replies(run, rows, hashes), strict=True))
        names = {"key": run_key(run.tested), "label": run.summary.label, "seed": run.cell.seed}
        runs.append(names | {"replies": replies})
    summary = {"title": test_set.title, "total": table.num_rows}
    return summary | {"questions": questions, "lists": lists, "runs": runs}


def _question_texts(question: JsonDict) -> dict[str, str]:
    counts = Counter[str](question["answers"])
    has_repeats = len(counts) < counts.total()
    references = [f"{text} ×{n}" if has_repeats else text for text, n in counts.most_common(10)]
    texts = {name: question[name] for name in _QUESTION_TEXTS} | {
        "references": "; ".join(references),
        "reference_explanation": next(iter(question["explanations"]), ""),
    }
    choices = (shortened(choice, _MAX_TEXT) for choice in question["choices"][:10])
    shown = {name: shortened(text, _MAX_TEXT) for name, text in texts.items()}
    return shown | {"id": question["id"], "choices": " | ".join(choices)}


def _sample_lists(test_set: TestSet, size: int, limit: int) -> tuple[JsonDict, np.ndarray]:
    """Return the lists that the page offers, and all the rows in them, which are at most `limit`.

    The list "2" samples the errors of run 2, and "0-2" the questions where runs 0 and 2 disagree.
    """
    # All lists follow one order, so that they share most of their questions.
    order = np.random.default_rng(_SEED).permutation(size)
    counts, samples = {}, {}

    def add_list(name: str, mask: np.ndarray, length: int) -> None:
        counts[name], samples[name] = int(mask.sum()), order[mask[order]][:length]

    for index, run in enumerate(test_set.runs):
        is_wrong = run.scores["credit"].to_numpy() == 0
        add_list(str(index), is_wrong & test_set.is_counted, _MAX_ERRORS)
    responses = [run.answers for run in test_set.runs]
    for first, second in combinations(range(len(responses)), 2):
        differs = pc.not_equal(responses[first], responses[second])
        add_list(f"{first}-{second}", np.asarray(differs), _MAX_DISAGREEMENTS)
    while len(rows := np.unique(np.concatenate(list(samples.values())))) > limit:
        samples = {name: kept[: math.floor(0.9 * len(kept))] for name, kept in samples.items()}
    return {name: {"count": counts[name], "rows": samples[name].tolist()} for name in counts}, rows


def _read_replies(run: FirstRun, rows: np.ndarray, images: Sequence[str]) -> Iterator[JsonDict]:
    """Yield the run's reply to each of `rows`, which count questions in the order of the ids."""
    schema = pq.read_schema(run.tested.predictions / PREDICTIONS)
    columns = [field.name for field in schema if _can_be_shown(field)]
    table = run.tested.predictions.table("predictions", ["id", *columns])
    predictions = table.take(pc.sort_indices(table["id"]).take(rows)).to_pylist()
    credits = run.scores["credit"].take(rows).to_pylist()
    boxes = run.cell.region_boxes(images) if "attention" in columns else None
    for index, prediction in enumerate(predictions):
        given = (name for name in _REPLY_TEXTS if prediction.get(name) is not None)
        reply: JsonDict = {name: shortened(str(prediction[name]), _MAX_TEXT) for name in given}
        if run.is_judged_by_choice:  # The credit belongs to the choice, so that is the answer.
            said, chosen = reply.get("answer"), run.scores["choice"][rows[index]].as_py()
            reply = {name: reply[name] for name in reply if name != "choice"}
            reply["answer"] = shortened(chosen or "", _MAX_TEXT)
            if said != reply["answer"]:
                reply["said"], prediction["confidence"] = said, None
        reply["credit"] = round(credits[index] or 0, 2)
        if math.isfinite(confidence := prediction.get("confidence") or math.nan):
            reply["confidence"] = round(confidence, 3)
        if concepts := prediction.get("concepts"):
            reply["concepts"] = ", ".join(concepts)[:_MAX_TEXT]
        if weights := prediction.get("attention"):
            grid = _attention_grid(np.array(weights, np.float32), boxes[index] if boxes else None)
            if grid is not None and grid.max() > 0:
                pixels = (255 * grid / grid.max()).astype(np.uint8)
                reply["attention"] = base64.b64encode(pixels.tobytes()).decode()
        yield reply


def _can_be_shown(field: pa.Field) -> bool:
    """Whether the page knows this column. A user's family may mean something else by its name."""
    item_type = getattr(field.type, "value_type", pa.null())
    fits = {
        "confidence": pa.types.is_floating(field.type),
        "concepts": pa.types.is_string(item_type),
        "attention": pa.types.is_floating(item_type),
    }
    return fits.get(field.name, field.name in _REPLY_TEXTS)


def _attention_grid(weights: np.ndarray, boxes: np.ndarray | None) -> np.ndarray | None:
    """Spread the regions' weights over a small square, or return None if they do not fit it."""
    side = math.isqrt(len(weights))
    if boxes is None and side**2 == len(weights):
        size = min(side, _ATTENTION_SIDE)
        image = Image.fromarray(weights.reshape(side, side))
        return np.asarray(image.resize((size, size), Image.Resampling.BOX))
    if boxes is not None and len(boxes) == len(weights):
        centres = (np.arange(_ATTENTION_SIDE) + 0.5) / _ATTENTION_SIDE
        # [regions, 4] becomes [regions, 2, side]: whether a box covers a cell's x, and its y.
        inside = (boxes[:, :2, None] <= centres) & (centres <= boxes[:, 2:, None])
        return np.einsum("b,by,bx->yx", weights, inside[:, 1], inside[:, 0])
    return None


def _load_thumbnails(images: Mapping[str, ImageRef], record: StudyRecord) -> dict[str, str]:
    """Return and store the thumbnails, since the next report may be made without the data."""
    stored = (record.stored_report_folder / THUMBNAILS).read_json({})
    loaded = map_in_threads(lambda key: stored.get(key) or _make_thumbnail(images[key]), images)
    thumbnails = {key: jpeg for key, jpeg in zip(images, loaded, strict=True) if jpeg}
    if thumbnails.keys() - stored.keys():
        (record.report_folder / THUMBNAILS).write_json(thumbnails)
    return thumbnails


def _make_thumbnail(reference: ImageRef) -> str | None:
    """Return a small JPEG in base64, or None if the image cannot be read."""
    try:
        image = reference.load()
    except InputError:
        return None
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    for quality in (80, 60, 30, 5):
        image.save(stream := io.BytesIO(), "JPEG", quality=quality)
        if stream.tell() <= _MAX_THUMBNAIL_BYTES:
            break
    return base64.b64encode(stream.getvalue()).decode()
