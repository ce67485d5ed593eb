"""VQA's pair of files, questions and annotations, which VQA-CP and OK-VQA use too."""

from collections.abc import Iterator, Mapping

import msgspec

from vqalab.data.formats.typed import Answer, checked, listed, numbered
from vqalab.data.schema import Question
from vqalab.store.files import File


class Asked(msgspec.Struct, gc=False):
    question_id: int | str
    image_id: int
    question: str


class _Annotation(msgspec.Struct, gc=False):
    question_id: int | str
    answers: list[Answer]
    multiple_choice_answer: str | int | float = ""
    question_type: str = ""
    answer_type: str = ""


def questions(split: str, files: Mapping[str, File], problems: list[str]) -> Iterator[Question]:
    file = files["questions"]
    asked: dict[str, Question] = {}
    for place, record in checked(numbered(file, listed(file, "questions")), Asked, problems):
        id = str(record.question_id)
        question = Question(place, id, str(record.image_id), record.question, (), split=split)
        if (first := asked.setdefault(id, question)) is not question:
            problems.append(f"{place}: duplicate id '{id}', first used at {first.record}")
    if "annotations" not in files:
        yield from asked.values()
        return

    labels_file, answered = files["annotations"], set()
    records = numbered(labels_file, listed(labels_file, "annotations"))
    for place, labels in checked(records, _Annotation, problems):
        id = str(labels.question_id)
        if id in answered:
            problems.append(f"{place}: duplicate id '{id}'")
        elif id not in asked:
            problems.append(f"{place}: question {id} is not in {file.name}")
        else:
            answered.add(id)
            yield asked.pop(id)._replace(
                answers=[str(given.answer) for given in labels.answers],
                raw_answers=[g.raw_answer for g in labels.answers if g.raw_answer is not None],
                answer=str(labels.multiple_choice_answer),
                question_type=labels.question_type,
                answer_type=labels.answer_type,
            )
    problems += [
        f"{q.record}: question {q.id} is not in {labels_file.name}" for q in asked.values()
    ]
