"""The stage that asks a model behind an API one task's prompt about each question of a part."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from vqalab.decoding.settings import ANSWER, EXPLAIN, JOINT, Decoding, Task
from vqalab.models.api.asking import ask_all
from vqalab.models.api.endpoint import Endpoint
from vqalab.models.api.messages import Request, request_fields
from vqalab.models.api.reply_store import Reply, ReplyStore
from vqalab.models.family import Inputs
from vqalab.models.prompting.decoding_facts import decoding_facts
from vqalab.models.prompting.replies import (
    CUT_OFF,
    ONLY_THOUGHT,
    SPECIAL_TOKENS,
    THOUGHT,
    as_answer,
    as_choice,
    predicted_answer,
    split_by_wording,
    without_thinking,
)
from vqalab.models.prompting.shots import gold_answer
from vqalab.models.prompting.templates import LETTER, Example, PromptName, Prompts
from vqalab.store.artefact import Artefact
from vqalab.store.keys import derive_seed
from vqalab.store.paths import StoragePath
from vqalab.store.work_item import StageRun

# A warning ends a sentence of the report that begins with a count, such as "3 of 80".
_REFUSED = "were refused by the model itself, and are empty"
_SPECIAL_TOKEN = re.compile(r"<\|\w+\|>|<end_of_(?:turn|utterance)>")


def ask_part(
    run: StageRun,
    endpoint: tuple[Endpoint, StoragePath],
    task: Task,
    prompts: Prompts,
    decoding: Decoding,
    extra_fields: Mapping[str, Any],
    image_size: int | None,
    inputs: Inputs,
    answers: Artefact | None,
    explains_choice: bool,
) -> dict[str, Any]:
    """Save the table of predictions. If any request fails, the stage fails and saves none.

    With a `letter` prompt, a question that has choices is also asked that. QA→E adds its columns to
    the predictions in `answers`. It explains the right answers if the rows have them, and otherwise
    the predicted ones: the choices, with `explains_choice`.
    """
    table, images = inputs["rows"].read(), inputs.get("pictures")
    records, is_gold = table.to_pylist(), "answer" in table.column_names
    earlier = answers.table("predictions").sort_by("id") if answers else table.select(["id"])
    objects = inputs["objects"].of(table["image"].to_pylist()) if "objects" in inputs else None
    examples = [Example.of(r, objects[row] if objects else ()) for row, r in enumerate(records)]
    if task == EXPLAIN:
        given = (predicted_answer(row, explains_choice) for row in earlier.to_pylist())
        explained = map(gold_answer, records) if is_gold else given
        examples = [e._replace(answer=a) for e, a in zip(examples, explained, strict=True)]

    def request(name: PromptName, row: int, setting: Decoding) -> Request:
        example, image_id = examples[row], images.ids[row] if images else None
        seed = derive_seed(run.seed, example.image_id, example.question)
        return Request(
            question_id=records[row]["id"],
            system=prompts.system,
            text=prompts.text(name, example),
            image=images.by_id[image_id] if images else None,
            image_id=image_id,
            image_size=image_size,
            fields=request_fields(setting, seed, extra_fields),
        )

    greedy = Decoding(strategy="greedy", max_tokens=decoding.max_tokens)
    choosing = [row for row, e in enumerate(examples) if e.choices and LETTER in prompts.prompts]
    requests = [request(task, row, decoding) for row in range(len(examples))]
    requests += [request(LETTER, row, greedy) for row in choosing]
    replies = ask_all(endpoint[0], ReplyStore(endpoint[1]), requests, run.progress)

    warnings, shows_choices = Counter[str](), "{choices}" in prompts.prompts[task]
    predictions = [
        _prediction(task, _text(reply, warnings), example, shows_choices)
        for example, reply in zip(examples, replies, strict=False)
    ]
    for row, reply in zip(choosing, replies[len(examples) :], strict=True):
        choice = as_choice(_text(reply, Counter()), examples[row].choices, warnings)
        predictions[row]["choice"] = choice
    for name in dict.fromkeys(name for prediction in predictions for name in prediction):
        values = [prediction.get(name) for prediction in predictions]
        earlier = earlier.append_column(name, pa.array(values, pa.string()))
    run.output.save_table("predictions", earlier)

    protocol = dict(answers.facts["protocol"]) if answers else {}
    if choosing:
        protocol["choice_mapping"] = LETTER
    if task == EXPLAIN:
        protocol["explained_answer"] = "gold" if is_gold else "own"
    facts = decoding_facts(protocol, warnings, len(examples))
    return facts | {"notes": [*facts["notes"], _origin(replies, endpoint[0])]}


def _text(reply: Reply, warnings: Counter[str]) -> str:
    """Return a reply without its thinking and special tokens, and count what was amiss with it."""
    if reply.is_refusal:
        warnings[_REFUSED] += 1
        return ""
    if reply.was_cut_off and not reply.text.strip():  # Some servers do not show the thinking.
        warnings[ONLY_THOUGHT] += 1
        return ""
    found = Counter[str]()
    text, token_count = _SPECIAL_TOKEN.subn(" ", without_thinking(reply.text, found))
    has = {CUT_OFF: reply.was_cut_off, THOUGHT: reply.has_thought, SPECIAL_TOKENS: token_count}
    warnings.update(found | Counter(warning for warning, applies in has.items() if applies))
    return text.strip()


def _prediction(task: Task, text: str, example: Example, shows_choices: bool) -> dict[str, Any]:
    shown = example.choices if shows_choices else ()
    if task == ANSWER:
        return {"answer": as_answer(text, shown)}
    if task == JOINT:
        answer, explanation = split_by_wording(text, example.choices)
        return {"answer": as_answer(answer, shown), "explanation": explanation}
    return {"explanation": " ".join(text.split()), "explained": example.answer}


def _origin(replies: Sequence[Reply], endpoint: Endpoint) -> str:
    """Say which models replied and when, since a server may change what stands behind a name."""
    models = " and ".join(sorted({f"'{reply.model or endpoint.name}'" for reply in replies}))
    first, last = min(reply.date for reply in replies), max(reply.date for reply in replies)
    when = f"on {first}" if first == last else f"between {first} and {last}"
    return f"the replies are those of {models} {when}"
