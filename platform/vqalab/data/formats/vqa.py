"""VQA v1 and v2 and their VQA-CP re-splits, in the official layouts, zipped or not."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from vqalab.data.schema import Question, question_table
from vqalab.errors import InputError
from vqalab.store.files import File, HashedFile, members
from vqalab.store.job import Run

_LAYOUTS = {
    "vqa-v1": ("OpenEnded_mscoco_{}2014_questions.json", "mscoco_{}2014_annotations.json", "val"),
    "vqa-v2": (
        "v2_OpenEnded_mscoco_{}2014_questions.json",
        "v2_mscoco_{}2014_annotations.json",
        "val",
    ),
    "vqa-cp-v1": ("vqacp_v1_{}_questions.json", "vqacp_v1_{}_annotations.json", "test"),
    "vqa-cp-v2": ("vqacp_v2_{}_questions.json", "vqacp_v2_{}_annotations.json", "test"),
}


class _Asked(msgspec.Struct, gc=False):
    question_id: int | str
    image_id: int
    question: str


class _Answer(msgspec.Struct, gc=False):
    answer: str | int | float


class _Annotation(msgspec.Struct, gc=False):
    question_id: int | str
    answers: list[_Answer]
    multiple_choice_answer: str | int | float = ""
    question_type: str = ""
    answer_type: str = ""


def find_files(format: str, path: Path) -> dict[str, dict[str, File]]:
    """The questions and annotations of each split, from `path`, its subfolders and its zips."""
    questions, annotations, held_out = _LAYOUTS[format]
    wanted = {
        split: {"questions": questions.format(split), "annotations": annotations.format(split)}
        for split in ("train", held_out)
    }
    names = {name.lower() for files in wanted.values() for name in files.values()}
    found: dict[str, File] = {}
    for file in _candidates(path):
        found.setdefault(file.name.lower(), file)
        if names <= found.keys():
            break
    InputError.raise_for(
        [
            f"{path}: format {format} needs {name}, plain or in a zip"
            for files in wanted.values()
            for name in files.values()
            if name.lower() not in found
        ]
    )
    return {
        split: {role: found[name.lower()] for role, name in files.items()}
        for split, files in wanted.items()
    }


def _candidates(path: Path) -> Iterator[File]:
    if path.is_file():
        yield from members(path)
        return
    yield from (File(str(file)) for file in sorted(path.glob("*.json")))
    yield from (File(str(file)) for file in sorted(path.glob("*/*.json")))
    # Smallest first: the annotations are found before any zip of photos is opened.
    for archive in sorted(path.glob("*.zip"), key=lambda file: file.stat().st_size):
        yield from members(archive)


def read(run: Run, files: dict[str, dict[str, HashedFile]]) -> None:
    problems: list[str] = []
    questions = (
        question
        for split, pair in files.items()
        for question in _joined(split, pair["questions"].file, pair["annotations"].file, problems)
    )
    run.output.save_table("questions", question_table(questions, problems))


def _joined(
    split: str, questions: File, annotations: File, problems: list[str]
) -> Iterator[Question]:
    by_id: dict[str, _Annotation] = {}
    for number, annotation in enumerate(_records(annotations, "annotations", _Annotation), 1):
        if by_id.setdefault(str(annotation.question_id), annotation) is not annotation:
            problems.append(
                f"{annotations.name}, record {number}: duplicate id '{annotation.question_id}'"
            )
    unasked = set(by_id)
    name = questions.name
    for number, asked in enumerate(_records(questions, "questions", _Asked), 1):
        record, id = f"{name}, record {number}", str(asked.question_id)
        unasked.discard(id)
        if (labels := by_id.get(id)) is None:
            problems.append(f"{record}: question {id} is not in {annotations.name}")
            continue
        yield Question(
            record=record,
            id=id,
            image=str(asked.image_id),
            question=asked.question,
            answers=[str(given.answer) for given in labels.answers],
            answer=str(labels.multiple_choice_answer),
            question_type=labels.question_type,
            answer_type=labels.answer_type,
            split=split,
        )
    problems += [f"{annotations.name}: question {id} is not in {name}" for id in sorted(unasked)]


def _records(file: File, field: str, record: Any) -> list[Any]:
    """VQA wraps its list of records in an object; VQA-CP's is bare."""
    wrapped = msgspec.defstruct("Wrapped", [(field, list[record])])
    try:
        content = msgspec.json.decode(file.read_text(), type=list[record] | wrapped, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{file}: {error}") from None
    return content if isinstance(content, list) else getattr(content, field)
