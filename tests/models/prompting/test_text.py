"""Filling in templates, and reading replies."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from vqalab.models.prompting.replies import (
    NO_LETTER,
    ONLY_THOUGHT,
    THOUGHT,
    as_answer,
    as_choice,
    without_thinking,
)
from vqalab.models.prompting.settings import PromptSettings
from vqalab.models.prompting.templates import CHAT_PROMPTS, Example

CHOICES = ["red", "A", "sky blue"]


def resolved(name, **settings):
    return PromptSettings(**settings).resolve_prompts([name], CHAT_PROMPTS, None, 0)


def test_a_line_without_content_is_left_out():
    prompts = resolved("q-a", prompts={"q-a": "{Hint}\n{question}\n\n{choices}\nGo."})
    assert prompts.text("q-a", Example("", "Why?")) == "Why?\n\nGo."
    full = Example("", "Why?", choices=["x", "y"], columns={"hint": "rain"})
    assert prompts.text("q-a", full) == "rain\nWhy?\n\nA. x\nB. y\nGo."


@given(st.lists(st.sampled_from(["{question}", "{hint}", "{answer}", "\\1", "{", "w"]), min_size=1))
def test_a_users_text_is_never_read_as_a_template(pieces):
    text, prompts = "".join(pieces), resolved("q-a", prompts={"q-a": "{hint} / {question}"})
    assert prompts.text("q-a", Example("", text, columns={"hint": text})) == f"{text} / {text}"


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        ({"q-a": "{question} {answer}"}, "would tell the model the answer"),
        ({"letter": "{question}"}, "must hold {question} and {choices}"),
        ({"q-a": "{Question}"}, "write {Question} as {question}"),
    ],
)
def test_a_wrong_template_is_refused(prompts, message):
    with pytest.raises(ValidationError, match=message):
        PromptSettings(prompts=prompts)


@pytest.mark.parametrize(
    ("ending", "reply", "rest", "warning"),
    [
        ("", "red", "red", None),
        ("", "<think>blue? no.</think>\n\nred", "red", THOUGHT),
        ("<think>\n", "blue? no.</think> So <answer>red</answer>", "red", THOUGHT),
        ("<think>\n", "blue? or perhaps", "", ONLY_THOUGHT),
        ("", "<think>blue? or perhaps", "", ONLY_THOUGHT),
        ("<think>\n\n</think>\n", "red", "red", None),
    ],
)
def test_thinking_is_taken_off_and_counted(ending, reply, rest, warning):
    warnings = Counter()
    assert without_thinking(reply, warnings, ending) == rest
    assert list(warnings) == ([warning] if warning else [])


@pytest.mark.parametrize(
    ("reply", "choice"),
    [
        ("C", "sky blue"),
        ("(a).", "red"),
        ("Answer: B", "A"),
        ("C. sky blue", "sky blue"),
        ("Sky blue.", "sky blue"),
        ("D", None),
        ("A bird is flying", None),
    ],
)
def test_a_reply_names_a_choice_by_letter_or_by_text(reply, choice):
    warnings = Counter()
    assert as_choice(reply, CHOICES, warnings) == choice
    assert warnings[NO_LETTER] == (choice is None)


def test_a_letter_is_an_answer_of_its_own_unless_choices_were_shown():
    assert (as_answer("C", CHOICES), as_answer("C", ())) == ("sky blue", "c")
