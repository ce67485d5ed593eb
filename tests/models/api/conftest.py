import pytest

from tests.models.api.stand_in import completion, standing_in
from vqalab.models.api import throttle

QUESTIONS = 24
"""This many are asked: 8 of val and 16 of test."""


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    monkeypatch.setattr(throttle, "_FIRST_DELAY", 0.001)
    monkeypatch.setattr(throttle, "_POLL_SECONDS", 0.001)


@pytest.fixture
def truth(lab):
    """Shorten the lab's table, and return a function from a request to its question's row."""
    rows = lab.rows()
    by_request = {((lab.folder / "data" / r["image"]).read_bytes(), r["question"]): r for r in rows}
    rows = list(by_request.values())
    counts = {"train": 16, "val": 8, "test": 16}
    lab.save_rows(r for s, n in counts.items() for r in [r for r in rows if r["split"] == s][:n])
    return lambda asked: by_request[asked.image, asked.question]


@pytest.fixture
def server(lab, truth):
    """A server that knows every right answer, with the lab's study set to ask it."""
    with standing_in(lambda asked: completion(f"{truth(asked)['answer'].title()}.")) as server:
        lab.study.write_text(
            "data: {format: table, path: data/questions.jsonl, validation: ordinary}\n"
            f"model: {{family: api, url: '{server.url}', name: m}}\n"
            "resources: {gpus: 0}\n"
        )
        yield server
