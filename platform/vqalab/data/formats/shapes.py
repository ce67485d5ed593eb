"""Synthetic scenes of coloured shapes, with questions that need the image to be answered."""

import io
import math
import random
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from PIL import Image, ImageDraw

from vqalab.data.question_types import BINARY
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
_MIN_OBJECTS, _MAX_OBJECTS = 2, 4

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


class SceneObject(NamedTuple):
    """One coloured shape in a scene. Its centre and radius are in pixels."""

    shape: str
    colour: str
    x: float
    y: float
    radius: float


_Scene = Sequence[SceneObject]


class _SceneQuestion(NamedTuple):
    question: str
    answer: str
    choices: Sequence[str]
    explanation: str


def generate(run: StageRun, scenes: int, questions_per_scene: int) -> None:
    """Save an image of each scene, and the table of the questions about them."""
    (run.output / "images").mkdir()
    questions = []
    for number in range(scenes):
        # A scene depends on its number alone, so a larger dataset reuses the smaller's features.
        rng = random.Random(number)
        scene = _sample_scene(rng)
        image = f"images/{number:07}.png"
        (run.output / image).write_bytes(_encode_png(_draw(scene)))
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
            for index, asked in enumerate(islice(_ask_questions(scene, rng), questions_per_scene))
        ]
    run.output.save_table("questions", question_table([questions], problems=[], notes=[]))


def _sample_scene(rng: random.Random) -> list[SceneObject]:
    """Place a few objects, each in a cell of its own, so that none hides another."""
    cell = SIDE / _GRID
    scene = []
    for place in rng.sample(range(_GRID**2), rng.randint(_MIN_OBJECTS, _MAX_OBJECTS)):
        radius = cell * rng.uniform(0.32, 0.42)
        slack = cell / 2 - radius
        x, y = ((index + 0.5) * cell + rng.uniform(-slack, slack) for index in divmod(place, _GRID))
        scene.append(SceneObject(rng.choice(SHAPES), rng.choice(list(COLOURS)), x, y, radius))
    return scene


def _draw(scene: _Scene) -> Image.Image:
    image = Image.new("RGB", (SIDE, SIDE), BACKGROUND)
    draw = ImageDraw.Draw(image)
    for shape, colour, x, y, radius in scene:
        fill = COLOURS[colour]
        if shape == "circle":
            draw.circle((x, y), radius, fill=fill)
        elif shape == "star":
            tips = [(radius * (0.45 if n % 2 else 1), n * math.pi / 5) for n in range(10)]
            draw.polygon([(x + r * math.sin(a), y - r * math.cos(a)) for r, a in tips], fill=fill)
        else:
            draw.regular_polygon((x, y, radius), 4 if shape == "square" else 3, fill=fill)
    return image


def _encode_png(image: Image.Image) -> bytes:
    """Return a PNG whose pixels are compressed by Python's zlib.

    An image's digest seeds UMAE's samples. Pillow's own bytes would make those depend on whether
    its build uses zlib or zlib-ng.
    """
    image.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    # A scene is small enough for a single data chunk, between the header and the end marker.
    header, _, rest = buffer.getvalue().partition(b"IDAT")
    compressor = zlib.compressobj(level=1, memLevel=9, strategy=zlib.Z_FILTERED)
    pixels = compressor.compress(zlib.decompress(rest[:-16])) + compressor.flush()
    chunk = len(pixels).to_bytes(4) + b"IDAT" + pixels + zlib.crc32(b"IDAT" + pixels).to_bytes(4)
    return header[:-4] + chunk + rest[-12:]


def _ask_questions(scene: _Scene, rng: random.Random) -> Iterator[_SceneQuestion]:
    """Yield distinct questions without end. A kind that does not fit the scene gives None."""
    used = set()
    while True:
        (kind,) = rng.choices(list(_KIND_WEIGHTS), list(_KIND_WEIGHTS.values()))
        asked = kind(scene, rng)
        if asked and asked.question not in used:
            used.add(asked.question)
            yield asked


def _sample_choices(answer: str, pool: Sequence[str], rng: random.Random) -> list[str]:
    """Return the answer and three others of `pool`, shuffled."""
    return rng.sample([answer, *rng.sample([other for other in pool if other != answer], 3)], 4)


def _find(scene: _Scene, word: str) -> list[SceneObject]:
    """Return the objects whose shape or colour is `word`."""
    return [item for item in scene if word in (item.shape, item.colour)]


def _ask_colour(scene: _Scene, rng: random.Random) -> _SceneQuestion | None:
    shape, colour, *_ = rng.choice(scene)
    if len(_find(scene, shape)) > 1:
        return None
    question = rng.choice(_COLOUR_WORDINGS).format(shape)
    choices = _sample_choices(colour, list(COLOURS), rng)
    return _SceneQuestion(question, colour, choices, f"the {shape} is {colour}")


def _ask_shape(scene: _Scene, rng: random.Random) -> _SceneQuestion | None:
    shape, colour, *_ = rng.choice(scene)
    if len(_find(scene, colour)) > 1:
        return None
    question = rng.choice(_SHAPE_WORDINGS).format(colour)
    reason = f"the {colour} object is a {shape}"
    return _SceneQuestion(question, shape, _sample_choices(shape, SHAPES, rng), reason)


def _ask_count(scene: _Scene, rng: random.Random) -> _SceneQuestion:
    shape = rng.choice(SHAPES)
    found = [f"a {item.colour} {shape}" for item in _find(scene, shape)]
    answer = str(len(found))
    choices = _sample_choices(answer, [str(count) for count in range(_MAX_OBJECTS + 1)], rng)
    reason = f"there is {' and '.join(found) or f'no {shape}'}"
    return _SceneQuestion(rng.choice(_COUNT_WORDINGS).format(shape), answer, choices, reason)


def _ask_presence(scene: _Scene, rng: random.Random) -> _SceneQuestion | None:
    present = rng.random() < 0.5
    pool = rng.choice([SHAPES, list(COLOURS)])
    fitting = [word for word in pool if bool(_find(scene, word)) == present]
    if not fitting:
        return None
    word = rng.choice(fitting)
    noun = word if word in SHAPES else f"{word} object"
    question = rng.choice(_PRESENCE_WORDINGS).format(noun)
    if not present:
        return _SceneQuestion(question, "no", BINARY, f"there is no {noun}")
    shape, colour, *_ = _find(scene, word)[0]
    return _SceneQuestion(question, "yes", BINARY, f"there is a {colour} {shape}")


def _ask_has_colour(scene: _Scene, rng: random.Random) -> _SceneQuestion | None:
    shape, colour, *_ = rng.choice(scene)
    if len(_find(scene, shape)) > 1:
        return None
    others = [other for other in COLOURS if other != colour]
    named = colour if rng.random() < 0.5 else rng.choice(others)
    answer = "yes" if named == colour else "no"
    return _SceneQuestion(f"Is the {shape} {named}?", answer, BINARY, f"the {shape} is {colour}")


_KIND_WEIGHTS: dict[Callable[[_Scene, random.Random], _SceneQuestion | None], int] = {
    _ask_colour: 8,
    _ask_shape: 5,
    _ask_count: 2,
    _ask_presence: 4,
    _ask_has_colour: 3,
}
