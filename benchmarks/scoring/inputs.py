"""Make stand-ins for a decoding sweep's output from one model's real explanations."""

import json
import os
import random
from collections import defaultdict
from pathlib import Path

_HIGHEST_DIVERGENCE = 0.3
_MAX_WORDS = 30


def write_inputs(folder: Path, questions: int, sets: int) -> tuple[list[Path], int]:
    """Write the files, and return them with how many distinct explanations they hold.

    The first is NLX-GPT's own. Each later one is likelier to leave it at any word, as a hotter
    sampler would, and to go on by a trigram model of VQA-X's train explanations.
    """
    data = Path(os.environ.get("VQALAB_TEST_DATA", "../shared/data"))
    test = json.loads((data / "full/vqax/vqaX_test.json").read_bytes())
    test = dict(list(test.items())[:questions])
    (folder / "vqaX_test.json").write_text(json.dumps(test))
    real = json.loads((data / "predictions/vqax_nlxgpt/vqaX_p_exp_unfiltered.json").read_bytes())
    real = [record for record in real if str(record["image_id"]) in test]

    next_words = defaultdict(list)
    train = json.loads((data / "full/vqax/textual/train_exp_anno.json").read_bytes())
    for explanations in train.values():
        words = [*explanations[0].lower().rstrip(". ").split(), None]
        for position, word in enumerate(words):
            next_words[tuple(words[max(position - 2, 0) : position])].append(word)

    rng, files, distinct = random.Random(0), [], set()
    for number in range(sets):
        divergence = _HIGHEST_DIVERGENCE * number / (sets - 1)
        records = [
            r | {"caption": _diverge(r["caption"], divergence, next_words, rng)} for r in real
        ]
        distinct |= {record["caption"] for record in records}
        files.append(folder / f"set-{number:02}.json")
        files[-1].write_text(json.dumps(records))
    return files, len(distinct)


def _diverge(text: str, divergence: float, next_words: dict, rng: random.Random) -> str:
    """Leave the text at each word with probability `divergence`, and go on by trigrams."""
    words = text.split()
    cut = next((n for n in range(len(words)) if rng.random() < divergence), None)
    if cut is None:
        return text
    words = words[:cut]
    while len(words) < _MAX_WORDS and (
        word := rng.choice(next_words.get(tuple(words[-2:]), [None]))
    ):
        words.append(word)
    return " ".join(words) or text
