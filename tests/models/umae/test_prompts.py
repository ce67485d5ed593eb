"""How prompts are written and shortened, and how outputs are parsed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import tiny_backbones as tiny
from vqalab.models.prompting.templates import TUNED_PROMPTS, Example
from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.models.umae.design import Design
from vqalab.models.umae.prompts import LOST_OBJECTS, LOST_WORDS, Prompter
from vqalab.store.pretrained import Pretrained

LIMIT = 60
WORDS = st.text("abc xyz{}", min_size=1, max_size=50).map(lambda text: f"w{text}w")


@pytest.fixture(scope="module")
def prompting(tmp_path_factory):
    tiny.write_ofa(folder := tmp_path_factory.mktemp("prompts") / "ofa")
    design = Design(
        backbone=BackboneSource.of(Pretrained.resolve(str(folder)), 32, {}),
        finetune="full",
        lora=None,
        prompts=TUNED_PROMPTS,
        datasets=2,
        separator="|",
        most_objects=30,
        max_prompt_tokens=LIMIT,
    )
    network = design.backbone.load()
    return Prompter(design, network), network


def test_a_prompt_names_its_task_and_dataset_and_holds_its_objects(prompting):
    prompter, network = prompting
    tokens, warning = prompter.prompt(
        "qa-e", 1, Example("", "Why?", ["red bus", "dog"], answer="rain")
    )
    assert (tokens[:2], warning) == ((-2, -5), None)
    assert network.detokenize(tokens[2:]) == " why? answer: rain objects: red bus, dog"


@given(WORDS, st.lists(WORDS, max_size=6))
def test_a_long_prompt_loses_objects_before_the_question(prompting, question, objects):
    prompter, network = prompting
    tokens, warning = prompter.prompt("q-a", 0, Example("", question, objects))
    text = network.detokenize(tokens[2:]).strip()
    listed = f"objects: {', '.join(objects)}" if objects else ""
    whole = " ".join(f"{question} {listed}".split())
    assert len(tokens) <= LIMIT and whole.startswith(text)
    assert text.startswith(" ".join(question.split()))
    assert warning == (None if text == whole else LOST_OBJECTS)


def test_a_question_that_is_too_long_by_itself_keeps_its_start(prompting):
    prompter, network = prompting
    tokens, warning = prompter.prompt("qa-e", 0, Example("", "why " * 40, ["bus"], answer="rain"))
    assert warning == LOST_WORDS and len(tokens) <= LIMIT
    text = network.detokenize(tokens[2:])
    assert text.startswith(" why why") and "answer: rain" in text


@pytest.mark.parametrize(
    ("output", "answer", "explanation"),
    [
        ("Red. | it is | ripe", "red", "it is | ripe"),
        ("because it rains | he is wet", "because it rains", "he is wet"),
        ("| nothing", "", "nothing"),
        ("red, because it is ripe", "red", "it is ripe"),
        ("hot dog the bun is long", "hot dog", "the bun is long"),
        ("two. there are two", "two", "there are two"),
        ("blue", "blue", ""),
        ("", "", ""),
    ],
)
def test_a_joint_output_is_parsed_with_its_separator_or_without(
    prompting, output, answer, explanation
):
    prompter, network = prompting
    parsed = prompter.parse_joint(network.tokenize_output(output), ["hot", "Hot dog", "cake"])
    assert parsed == (answer, explanation, "|" in output)
