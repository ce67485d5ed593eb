"""An untuned SmolVLM on real A-OKVQA questions, against transformers' own `generate`."""

import json
from string import ascii_uppercase

import pytest
import torch
import transformers
from PIL import Image

from vqalab.data.text import clean_answer
from vqalab.store.pretrained import Pretrained

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
SHORT = "Answer the question using a single word or phrase."
LETTER = "Answer with the option's letter from the given choices directly."


def plain_replies(model, processor, image, texts):
    """Return the greedy reply to each text. The image is encoded once, which saves minutes."""
    replies, features = [], None
    for text in texts:
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}
        prompt = processor.apply_chat_template([turn], add_generation_prompt=True)
        inputs = dict(processor(text=prompt, images=[image], return_tensors="pt"))
        pixels = inputs.pop("pixel_values"), inputs.pop("pixel_attention_mask")
        if features is None:
            features = {"image": model.model.get_image_features(*pixels)}
        output = model.generate(
            **inputs, mm_encoder_outputs=features, max_new_tokens=32, do_sample=False
        )
        new = output[0, inputs["input_ids"].shape[1] :]
        replies.append(processor.decode(new, skip_special_tokens=True).strip())
    return replies


@pytest.mark.long
@pytest.mark.parametrize(
    ("options", "count"),
    [({"do_image_splitting": False}, 60), ({}, 5)],
    ids=["one tile", "default tiles"],
)
@torch.no_grad()
def test_each_answer_and_letter_is_that_of_generate(lab, real_data, options, count):
    mini = real_data / "mini"
    data = {"format": "aokvqa", "path": f"{mini}/aokvqa", "images": f"{mini}/coco", "limit": count}
    model = {"family": "umae", "backbone": NAME, "finetune": "none", "tasks": ["q-a"]}
    study = {"data": data, "model": model | {"processor": options}, "train.precision": "float32"}
    lab.study.write_text(json.dumps(study))
    results = lab.results()

    folder = Pretrained.resolve(NAME).folder()
    processor = transformers.AutoProcessor.from_pretrained(folder, **options)
    plain = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    records = json.loads((mini / "aokvqa" / "aokvqa_v1p0_val.json").read_text())
    by_id, different = {record["question_id"]: record for record in records}, []
    for prediction in results.predictions("umae").to_pylist():
        record = by_id[prediction["id"]]
        question, choices = " ".join(record["question"].split()), record["choices"]
        lettered = "\n".join(map("{}. {}".format, ascii_uppercase, choices))
        image = Image.open(next(mini.glob(f"coco/*/*{record['image_id']:012}.jpg"))).convert("RGB")
        texts = f"{question}\n{SHORT}", f"{question}\n{lettered}\n{LETTER}"
        answer, reply = plain_replies(plain, processor, image, texts)
        letters = dict(zip(ascii_uppercase, choices, strict=False))
        expected = clean_answer(answer), letters.get(reply.removeprefix("Answer: ")[:1])
        if (prediction["answer"], prediction["choice"]) != expected:
            different.append((prediction["answer"], prediction["choice"], answer, reply))
    print(f"\n{results.records[0]['metrics']}; {len(different)} of {count} differ")
    assert not different
