"""Synthetic scenes of coloured shapes, with questions that only looking can answer."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw

from vqalab.data.schema import Question, question_table
from vqalab.store.work_item import StageRun

SIDE = 192
COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 160, 60),
    "blue": (40, 80, 220),
    "yellow": (240, 210, 30),
    "purple": (150, 50, 190),
    "black": (20, 20, 20),
}
SHAPES = ("circle", "square", "triangle", "star")
BACKGROUND = (235, 235, 235)
_GRID = 3
_FEWEST, _MOST = 2, 4

# Each kind of question comes in several question types, as in VQA. With only one, a
# changing-priors split would leave train without some of the answers altogether.
_COLOUR_WORDINGS = (
    "What color is the {}?",
    "What is the color of the {}?",
    "Which color is the {}?",
    "What color fills the {}?",
)
_SHAPE_WORDINGS = (
    "What shape is the {} object?",
    "What is the shape of the {} object?",
    "What kind of object is {}?",
    "What type of object is {}?",
)
_COUNT_WORDINGS = ("How many {}s are there?", "What is the number of {}s?", "Count the {}s.")
_PRESENCE_WORDINGS = (
    "Is there a {}?",
    "Are there any {}s?",
    "Does the picture show a {}?",
    "Do you see a {}?",
    "Can you find a {}?",
)


class Thing(NamedTuple):
    shape: str
    colour: str
    x: float
    y: float
    radius: float


class _Asked(NamedTuple):
    question: str
    answer: str
    choices: Sequence[str]
    explanation: str


def generate(run: StageRun, scenes: int, questions_per_scene: int) -> None:
    (run.output / "images").mkdir()
    questions = []
    for number in range(scenes):
        # A scene depends on its number alone, so a larger dataset reuses the smaller's features.
        rng = random.Random(number)
        things = _scene(rng)
        image = f"images/{number:07}.png"
        _draw(things).save(run.output / image, compress_level=1)
        questions += [
            Question(
                record=f"scene {number}",
                id=f"{number:07}-{index:02}",
                image=image,
                question=asked.question,
                answers=[asked.answer] * 10,
                choices=asked.choices,
                explanations=[asked.explanation],
            )
            for index, asked in zip(range(questions_per_scene), _ask(things, rng), strict=False)
        ]
    run.output.save_table("questions", question_table([questions], problems=[], notes=[]))


def _scene(rng: random.Random) -> list[Thing]:
    cell = SIDE / _GRID
    things = []
    for place in rng.sample(range(_GRID**2), rng.randint(_FEWEST, _MOST)):
        radius = cell * rng.uniform(0.32, 0.42)
        slack = cell / 2 - radius
        x, y = ((index + 0.5) * cell + rng.uniform(-slack, slack) for index in divmod(place, _GRID))
        things.append(Thing(rng.choice(SHAPES), rng.choice(list(COLOURS)), x, y, radius))
    return things


def _draw(things: Sequence[Thing]) -> Image.Image:
    image = Image.new("RGB", (SIDE, SIDE), BACKGROUND)
    draw = ImageDraw.Draw(image)
    for shape, colour, x, y, radius in things:
        fill = COLOURS[colour]
        if shape == "circle":
            draw.circle((x, y), radius, fill=fill)
        elif shape == "star":
            tips = [(radius * (0.45 if n % 2 else 1), n * math.pi / 5) for n in range(10)]
            draw.polygon([(x + r * math.sin(a), y - r * math.cos(a)) for r, a in tips], fill=fill)
        else:
            draw.regular_polygon((x, y, radius), 4 if shape == "square" else 3, fill=fill)
    return image


def _ask(things: Sequence[Thing], rng: random.Random) -> Iterator[_Asked]:
    seen = set()
    while True:
        (kind,) = rng.choices(list(_KINDS), list(_KINDS.values()))
        asked = kind(things, rng)
        if asked and asked.question not in seen:
            seen.add(asked.question)
            yield asked


def _choices(answer: str, pool: Sequence[str], rng: random.Random) -> list[str]:
    return rng.sample([answer, *rng.sample([other for other in pool if other != answer], 3)], 4)


def _matching(things: Sequence[Thing], word: str) -> list[Thing]:
    return [thing for thing in things if word in (thing.shape, thing.colour)]


def _noun(word: str) -> str:
    return word if word in SHAPES else f"{word} object"


def _colour(things: Sequence[Thing], rng: random.Random) -> _Asked | None:
    shape, colour, *_ = rng.choice(things)
    if len(_matching(things, shape)) > 1:
        return None
    question = rng.choice(_COLOUR_WORDINGS).format(shape)
    return _Asked(
        question, colour, _choices(colour, list(COLOURS), rng), f"the {shape} is {colour}"
    )


def _shape(things: Sequence[Thing], rng: random.Random) -> _Asked | None:
    shape, colour, *_ = rng.choice(things)
    if len(_matching(things, colour)) > 1:
        return None
    question = rng.choice(_SHAPE_WORDINGS).format(colour)
    reason = f"the {colour} object is a {shape}"
    return _Asked(question, shape, _choices(shape, SHAPES, rng), reason)


def _count(things: Sequence[Thing], rng: random.Random) -> _Asked:
    shape = rng.choice(SHAPES)
    found = [f"a {thing.colour} {shape}" for thing in _matching(things, shape)]
    answer = str(len(found))
    choices = _choices(answer, [str(count) for count in range(_MOST + 1)], rng)
    reason = f"there is {' and '.join(found) or f'no {shape}'}"
    return _Asked(rng.choice(_COUNT_WORDINGS).format(shape), answer, choices, reason)


def _presence(things: Sequence[Thing], rng: random.Random) -> _Asked | None:
    present = rng.random() < 0.5
    pool = rng.choice([SHAPES, list(COLOURS)])
    fitting = [word for word in pool if bool(_matching(things, word)) == present]
    if not fitting:
        return None
    word = rng.choice(fitting)
    question = rng.choice(_PRESENCE_WORDINGS).format(_noun(word))
    if not present:
        return _Asked(question, "no", ("yes", "no"), f"there is no {_noun(word)}")
    shape, colour, *_ = _matching(things, word)[0]
    return _Asked(question, "yes", ("yes", "no"), f"there is a {colour} {shape}")


def _has_colour(things: Sequence[Thing], rng: random.Random) -> _Asked | None:
    shape, colour, *_ = rng.choice(things)
    if len(_matching(things, shape)) > 1:
        return None
    others = [other for other in COLOURS if other != colour]
    named = colour if rng.random() < 0.5 else rng.choice(others)
    answer = "yes" if named == colour else "no"
    return _Asked(f"Is the {shape} {named}?", answer, ("yes", "no"), f"the {shape} is {colour}")


_KINDS: dict[Callable[[Sequence[Thing], random.Random], _Asked | None], int] = {
    _colour: 8,
    _shape: 5,
    _count: 2,
    _presence: 4,
    _has_colour: 3,
}
