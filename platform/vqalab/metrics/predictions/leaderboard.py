"""Write predictions in the layout that each dataset's leaderboard takes."""

import csv
import io
import json

import pyarrow as pa

from vqalab.data.formats.layouts import LAYOUTS
from vqalab.metrics.answers import Texts

_VCR_CHOICES = 4
_KEYS = {"gqa": ("questionId", "prediction"), "vizwiz": ("image", "answer")}


def leaderboard_file(
    format: str, questions: pa.Table, answers: Texts, chosen: Texts | None
) -> tuple[str, str]:
    """Return the name and the text of the file to upload."""
    ids = questions["id"].to_pylist()
    if format == "aokvqa" and chosen:
        triples = zip(ids, chosen, answers, strict=True)
        entries = {id: {"multiple_choice": c, "direct_answer": answer} for id, c, answer in triples}
        return "predictions.json", json.dumps(entries)
    if format == "vcr" and chosen:
        return "submission.csv", _vcr_submission(ids, questions["choices"].to_pylist(), chosen)
    id_key, answer_key = _KEYS.get(format, ("question_id", "answer"))
    numeric = format in LAYOUTS or format == "textvqa"  # Their servers want ids as numbers.
    records = [
        {id_key: int(id) if numeric and id.isdecimal() else id, answer_key: answer}
        for id, answer in zip(ids, answers, strict=True)
    ]
    return "results.json", json.dumps(records)


def _vcr_submission(ids: list[str], choices: list[list[str]], chosen: Texts) -> str:
    """Return VCR's CSV. It must also rank rationales, which we do not, so they all score alike."""
    numbers = range(_VCR_CHOICES)
    groups = ["answer", *(f"rationale_conditioned_on_a{number}" for number in numbers)]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["annot_id", *(f"{group}_{number}" for group in groups for number in numbers)])
    for id, options, choice in zip(ids, choices, chosen, strict=True):
        picked = options.index(choice) if choice in options else None
        answer = [float(number == picked) for number in numbers]
        writer.writerow([id, *answer, *[1 / _VCR_CHOICES] * _VCR_CHOICES**2])
    return text.getvalue()
