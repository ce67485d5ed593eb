"""The papers' studies on tiny data, with the seconds that each stage would take on one H100.

The times are estimates, not measurements. An epoch over VQA-CP's images takes the 5 s that the
`gpu` benchmark aims for, and one without images takes 1 s.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tests.lab import write_fixtures
from tests.tiny_backbones import write_blip
from vqalab.store.stage import Stage

_ROOT = Path(__file__).parents[2]
_LIGHT_SECONDS = 1
_CLASSIFIER_SECONDS = {
    "features": 240,  # of all shards together
    "vcc": 500, "san": 500, "ap": 100, "vv": 100, "acp": 20, "classifier": 5,
    "vcc-outputs": 5, "acp-outputs": 2, "predict": 5,
}  # fmt: skip
_CLASSIFIER_INPUTS = """
data: {format: shapes, scenes: 64, resplit: changing-priors}
features: {backbone: ./backbone, size: 32, precision: float32}
train: {epochs: 4, precision: float32}
"""


@dataclass(frozen=True)
class TimedStudy:
    name: str
    text: str
    gpu_seconds: Mapping[str, float]
    """By the stage's title."""

    def write(self, folder: Path) -> Path:
        (file := folder / f"{self.name}.yaml").write_text(self.text, encoding="utf-8")
        return file

    def seconds(self, stage: Stage) -> float:
        return _LIGHT_SECONDS if stage.kind == "light" else self.gpu_seconds[stage.title]


_ABLATION = f"""extends: {_ROOT}/ablations/gvqa-components.yaml
{_CLASSIFIER_INPUTS}
model:
  family: gvqa
  word_vectors: vectors.txt
  sizes: {{embedding: 8, classifier: 8, acp: 8, vcc: 8, vcc_head: 8, ap: 8, ce: 8, vv: 8}}
"""
_SEARCH = f"""{_CLASSIFIER_INPUTS}
model: {{family: san, sizes: {{embedding: 8, hidden: 8}}}}
search: {{space: {{train.lr: {{loguniform: [1e-4, 1e-2]}}}}, trials: 8}}
"""
_DECODING = f"""extends: {_ROOT}/experiments/umae-decoding.yaml
data: {{format: shapes, scenes: 100, questions_per_scene: 4}}
model: {{family: umae, backbone: ./wordy, image_size: 32}}
train: {{epochs: 1, precision: float32}}
score: {{metrics: [rouge_l, cider], tokenizer: none}}
"""
STUDIES = {
    study.name: study
    for study in (
        TimedStudy("ablation", _ABLATION, _CLASSIFIER_SECONDS),
        TimedStudy("search", _SEARCH, _CLASSIFIER_SECONDS),
        # The checkpoint is given. Each setting decodes validation and test.
        TimedStudy("decoding", _DECODING, {"umae": 0, "q-a": 10, "qa-e": 30, "q-ae": 30}),
    )
}


def write_inputs(folder: Path) -> None:
    write_fixtures(folder)
    write_blip(folder / "wordy", [f"w{number}" for number in range(1000)])  # top-k needs as many
