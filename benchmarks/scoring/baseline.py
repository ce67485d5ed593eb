"""Score as a competent user would: pycocoevalcap and one BERTScorer, with METEOR kept warm.

The references are tokenised once, and SPICE keeps its cache of parses from file to file.
Usage: baseline.py DATASET MODEL OUTPUT FILE...
"""

import json
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bert_score import BERTScorer
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.spice.spice import Spice
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer


def main(dataset: str, model: str, output: str, *files: str) -> None:
    raw = {
        id: record["explanation"] for id, record in json.loads(Path(dataset).read_bytes()).items()
    }
    scorers = {"meteor": Meteor(), "rouge_l": Rouge(), "cider": Cider(), "spice": Spice()}
    bert = BERTScorer(model_type=model, num_layers=5, use_fast_tokenizer=True)
    references = _tokenize(raw)
    seconds: Counter[str] = Counter()

    def timed(name: str, work: Callable[..., Any], *arguments: Any) -> Any:
        started = time.perf_counter()
        result = work(*arguments)
        seconds[name] += time.perf_counter() - started
        return result

    results, first_done = [], None
    for file in files:
        texts = {str(r["image_id"]): r["caption"] for r in json.loads(Path(file).read_bytes())}
        candidates = timed("tokenizer", _tokenize, {id: [texts[id]] for id in raw})
        bleus = timed("bleu", Bleu(4).compute_score, references, candidates, 0)[0]
        scores = {f"bleu{order}": value for order, value in enumerate(bleus, 1)}
        for name, scorer in scorers.items():
            scores[name] = float(timed(name, scorer.compute_score, references, candidates)[0])
        f1 = timed("bertscore", bert.score, [texts[id] for id in raw], list(raw.values()))[2]
        results.append(scores | {"bertscore": f1.mean().item()})
        first_done = first_done or time.time()
    rounded = {name: round(value, 1) for name, value in seconds.items()}
    Path(output).write_text(
        json.dumps({"scores": results, "seconds": rounded, "first_done": first_done})
    )


def _tokenize(texts: dict[str, list[str]]) -> dict[str, list[str]]:
    captions = {id: [{"caption": text} for text in texts[id]] for id in texts}
    return PTBTokenizer().tokenize(captions)


if __name__ == "__main__":
    main(*sys.argv[1:])
