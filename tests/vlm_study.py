"""A study that trains LoRA on one of `tiny_vlms`, with images of several shapes."""

from PIL import Image

NAMES = ["qwen3", "gemma3", "paligemma", "internvl", "onevision"]
STUDY = """\
name: tiny
data: {format: table, path: data/questions.jsonl}
model: {family: umae, finetune: lora, tasks: [q-a], lora: {rank: 4, alpha: 8}}
train: {epochs: 3, batch_size: 8, lr: 2e-2, precision: float32}
decode: {q-a: {strategy: greedy, max_tokens: 4}}
resources: {gpus: 0}
"""
_SIZES = [(64, 64), (96, 40), (36, 70)]


def prepare(lab, backbone):
    """Give the lab this study on 32 questions, and return those of the test split."""
    rows = lab.rows()
    rows = [*rows[:64:4], *rows[320:352:4], *rows[384:416:4]]
    for number, name in enumerate(sorted({row["image"] for row in rows})):
        file = lab.folder / "data" / name
        Image.open(file).resize(_SIZES[number % 3]).save(file)
    lab.save_rows(rows)
    lab.study.write_text(f"{STUDY}model.backbone: {backbone}\n")
    return [row | {"image": lab.folder / "data" / row["image"]} for row in rows[-8:]]
