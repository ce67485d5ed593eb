"""A model that always gives one answer of train, drawn at random."""

import random

import pyarrow as pa

from vqalab import Family, Stage


def train(run, rows, draw):
    return {"answer": random.Random(draw).choice(rows.read()["answer"].to_pylist())}


def predict(run, model, rows):
    ids = rows.read()["id"]
    answers = [model.facts["answer"]] * len(ids)
    run.output.save_table("predictions", pa.table({"id": ids, "answer": answers}))


class Guess(Family):
    """A family whose only setting, `number`, changes the draw and so makes distinct cells."""

    number: int = 0

    def trained_stages(self):
        return ()

    def train(self, setup):
        rows, draw = setup.split.train.select("answer"), f"{self.number} {setup.seed}"
        return {"guess": Stage("guess", train, {"rows": rows, "draw": draw}, kind="training")}

    def predict(self, setup, trained, part):
        return Stage("predict", predict, {"model": trained["guess"], "rows": part.select("id")})
