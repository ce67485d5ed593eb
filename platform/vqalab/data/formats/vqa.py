"""The reader of VQA's pair of files, which VQA-CP and OK-VQA use too."""

from collections.abc import Iterator, Mapping

import msgspec

from vqalab.data.formats.typed import HumanAnswer, decode_records, read_record_list, with_places
from vqalab.data.schema import Question
from vqalab.store.files import File


class _VqaQuestion(msgspec.Struct, gc=False):
    question_id: int | str
    image_id: int
    question: str


class _VqaAnnotation(msgspec.Struct, gc=False):
    question_id: int | str
    answers: list[HumanAnswer]
    multiple_choice_answer: str | int | float = ""
    question_type: str = ""
    answer_type: str = ""


def read(split: str, files: Mapping[str, File], problems: list[str]) -> Iterator[Question]:
    """Yield each question joined with its annotation. An unlabelled split has no annotations."""
    file = files["questions"]
    pending: dict[str, Question] = {}
    records = with_places(file, read_record_list(file, "questions"))
    for place, record in decode_records(records, _VqaQuestion, problems):
        id = str(record.question_id)
        question = Question(place, id, str(record.image_id), record.question, (), split=split)
        if (first := pending.setdefault(id, question)) is not question:
            problems.append(f"{place}: duplicate id '{id}', first used at {first.record}")
    if "annotations" not in files:
        yield from pending.values()
        return

    labels_file, answered = files["annotations"], set()
    records = with_places(labels_file, read_record_list(labels_file, "annotations"))
    for place, annotation in decode_records(records, _VqaAnnotation, problems):
        id = str(annotation.question_id)
        if id in answered:
            problems.append(f"{place}: duplicate id '{id}'")
        elif id not in pending:
            problems.append(f"{place}: question {id} is not in {file.name}")
        else:
            answered.add(id)
            yield pending.pop(id)._replace(
                answers=[str(human.answer) for human in annotation.answers],
                raw_answers=[a.raw_answer for a in annotation.answers if a.raw_answer is not None],
                answer=str(annotation.multiple_choice_answer),
                question_type=annotation.question_type,
                answer_type=annotation.answer_type,
            )
    for id, question in pending.items():
        problems.append(f"{question.record}: question {id} is not in {labels_file.name}")
