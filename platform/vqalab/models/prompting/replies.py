"""Reading a model's reply: taking off its thinking, and finding its answer or its choice."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from vqalab.data.text import clean_answer
from vqalab.metrics.predictions.replies import named_choice

# A warning ends a sentence of the report that begins with a count, such as "3 of 80".
CUT_OFF = "reached the decoder's max_tokens, and were cut off"
THOUGHT = "began with thinking text, which was taken off"
ONLY_THOUGHT = "ended while the model was still thinking, and are empty; raise max_tokens"
SPECIAL_TOKENS = "held special tokens, which were taken off"
NO_LETTER = "named none of the choices when asked for a letter, and count as wrong choices"

# These are the marks of Qwen and most others, of Kimi, and of Gemma 4.
_THINKING_STARTS = re.compile(r"<think(?:ing)?>|◁think▷|<\|channel>thought")
_THINKING_ENDS = re.compile(r"</think(?:ing)?>|◁/think▷|<channel\|>")
_TAGGED_ANSWER = re.compile(r"<answer>(.*?)</answer>", re.DOTALL)


def mentions_thinking(text: str) -> bool:
    return bool(_THINKING_STARTS.search(text))


def without_thinking(reply: str, warnings: Counter[str], prompt_ending: str = "") -> str:
    """Return what a reply says after its thinking, and count it if there was any.

    A chat template may open the thinking itself, in the `prompt_ending` that precedes the reply.
    """
    *thoughts, rest = _THINKING_ENDS.split(reply)
    is_opened = not thoughts and mentions_thinking(_THINKING_ENDS.split(prompt_ending)[-1])
    if is_opened or mentions_thinking(rest):
        warnings[ONLY_THOUGHT] += 1
        return ""
    if not thoughts:
        return reply
    warnings[THOUGHT] += 1
    return (tagged[1] if (tagged := _TAGGED_ANSWER.search(rest)) else rest).strip()


def as_answer(reply: str, shown_choices: Sequence[str]) -> str:
    """Return a reply as an answer. If the prompt showed choices, a letter stands for its choice."""
    return clean_answer(named_choice(reply, shown_choices, asked_for_letter=False) or reply)


def as_choice(reply: str, choices: Sequence[str], warnings: Counter[str]) -> str | None:
    """Return the choice in a reply to the request for a letter, and count it if there is none."""
    choice = named_choice(reply, choices, asked_for_letter=True)
    if choice is None:
        warnings[NO_LETTER] += 1
    return choice


def split_by_wording(text: str, choices: Sequence[str]) -> tuple[str, str]:
    """Split a text at "because", else after a choice that opens it, else at a punctuation mark."""
    words = text.split()
    bare = [word.lower().strip(",.;:") for word in words]
    choice_words = (clean_answer(choice).split() for choice in choices)
    openings = [opening for opening in choice_words if opening == bare[: len(opening)]]
    if "because" in bare[1:]:
        end = bare.index("because", 1)
        start = end + 1
    elif any(openings):
        end = start = max(map(len, openings))
    else:
        stops = (n for n, word in enumerate(words, 1) if word.endswith((".", ",", ";", ":")))
        end = start = next(stops, len(words))
    return clean_answer(" ".join(words[:end]).rstrip(",;:")), " ".join(words[start:])


def predicted_answer(prediction: Mapping[str, Any], explains_choice: bool) -> str:
    """Return the answer that the model goes on to explain: its choice, or else what it wrote."""
    choice = prediction.get("choice") if explains_choice else None
    return clean_answer(choice or prediction["answer"])
