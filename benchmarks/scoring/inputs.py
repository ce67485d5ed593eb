"""Stand-ins for a decoding sweep's output, made from one model's real explanations."""

import json
import os
import random
from collections import defaultdict
from pathlib import Path

_HIGHEST_DIVERGENCE = 0.3
_LONGEST = 30


def write_inputs(folder: Path, questions: int, sets: int) -> tuple[list[Path], int]:
    """The files, and how many distinct explanations they hold.

    The first is NLX-GPT's own. Each later one is likelier to leave it at any word, as a hotter
    sampler would, and to go on by a trigram model of VQA-X's train explanations.
    """
    data = Path(os.environ.get("VQALAB_TEST_DATA", "../shared/data"))
    test = json.loads((data / "full/vqax/vqaX_test.json").read_bytes())
    test = dict(list(test.items())[:questions])
    (folder / "vqaX_test.json").write_text(json.dumps(test))
    real = json.loads((data / "predictions/vqax_nlxgpt/vqaX_p_exp_unfiltered.json").read_bytes())
    real = [record for record in real if str(record["image_id"]) in test]

    following = defaultdict(list)
    for own in json.loads((data / "full/vqax/textual/train_exp_anno.json").read_bytes()).values():
        words = [*own[0].lower().rstrip(". ").split(), None]
        for position, word in enumerate(words):
            following[tuple(words[max(position - 2, 0) : position])].append(word)

    rng, files, distinct = random.Random(0), [], set()
    for number in range(sets):
        divergence = _HIGHEST_DIVERGENCE * number / (sets - 1)
        records = [
            r | {"caption": _sampled(r["caption"], divergence, following, rng)} for r in real
        ]
        distinct |= {record["caption"] for record in records}
        files.append(folder / f"set-{number:02}.json")
        files[-1].write_text(json.dumps(records))
    return files, len(distinct)


def _sampled(text: str, divergence: float, following: dict, rng: random.Random) -> str:
    words = text.split()
    cut = next((n for n in range(len(words)) if rng.random() < divergence), None)
    if cut is None:
        return text
    words = words[:cut]
    while len(words) < _LONGEST and (word := rng.choice(following.get(tuple(words[-2:]), [None]))):
        words.append(word)
    return " ".join(words) or text
