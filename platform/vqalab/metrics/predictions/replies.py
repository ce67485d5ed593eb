"""Read replies to choice questions: "B", "(B)", "B. text", a number, or the choice's text."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from vqalab.data.text import clean_answer
from vqalab.errors import InputError, named
from vqalab.metrics.answers import Texts
from vqalab.metrics.choices import as_spelled

_LEAD_IN = r"(?i:(?:the\s+)?(?:correct\s+|best\s+)?(?:answer|option|choice)(?:\s+is)?\s*:?\s*)?"
# Before more text a letter needs its stop or bracket, or "A dog" would be choice A.
_LETTER = re.compile(
    rf"[\s*]*{_LEAD_IN}[\s*]*(?:[(\[]?([A-Za-z])[)\].:]*[\s*]*\Z|\(?([A-Z])(?:[).:]+\**\s|\s*\n))"
)
_LETTER_AND_TEXT = re.compile(r"\s*\(?([A-Za-z])[).:\s]+(.+)", re.DOTALL)
_NUMBER = re.compile(r"\(?(\d{1,3})(?:\.0)?[).]?")


def choices_by_letter(replies: Texts, choices: Sequence[Sequence[str]]) -> tuple[Texts, int]:
    """Replace each reply by the choice that it names, by letter or by text, if it names one.

    Also return how many replies name a choice by its letter and not by its text.
    """
    by_text = list(map(_choice_by_text, replies, choices))
    by_letter = list(map(_choice_by_letter, replies, choices))
    pairs = list(zip(by_text, by_letter, strict=True))
    letter_count = sum(text is None and letter is not None for text, letter in pairs)
    text_count = sum(text is not None and letter is None for text, letter in pairs)
    # A choice may itself be a letter. Then a reply means what the file's other replies mean.
    preferred = (by_letter, by_text) if letter_count > text_count else (by_text, by_letter)
    return list(map(_first_given, *preferred, replies)), letter_count


def named_choice(reply: str, choices: Sequence[str], *, asked_for_letter: bool) -> str | None:
    """Return the choice that one reply names, by its letter or by its text, or else None."""
    by_letter, by_text = _choice_by_letter(reply, choices), _choice_by_text(reply, choices)
    return _first_given(*((by_letter, by_text) if asked_for_letter else (by_text, by_letter)))


def _first_given(*texts: str | None) -> str | None:
    return next((text for text in texts if text is not None), None)


def _choice_by_text(reply: str | None, choices: Sequence[str]) -> str | None:
    text = None if reply is None else as_spelled(reply.strip(), choices)
    return text if text in choices else None


def _choice_by_letter(reply: str | None, choices: Sequence[str]) -> str | None:
    if not reply or not (match := _LETTER.match(reply) or _LETTER_AND_TEXT.match(reply)):
        return None
    index = ascii_uppercase.index((match[1] or match[2]).upper())
    if index >= len(choices):
        return None
    agrees = match.re is _LETTER or clean_answer(match[2]) == clean_answer(choices[index])
    return choices[index] if agrees else None


def choices_by_number(
    file_name: str, replies: Texts, choices: Sequence[Sequence[str]], *, from_zero: bool
) -> Texts:
    """Replace each number by the choice that it points at. Return [] if they are not indices.

    A number may be a choice's text, so most replies must be numbers that are not among the choices.
    Unless `from_zero` is set, the numbers must show whether they count from 0 or from 1.
    """
    answered = {row: reply for row, reply in enumerate(replies) if reply and choices[row]}
    numbers = {row: m[1] for row, r in answered.items() if (m := _NUMBER.fullmatch(r.strip()))}
    if 2 * sum(n not in choices[row] for row, n in numbers.items()) < max(len(answered), 1):
        return []

    def choices_from(start: int) -> dict[int, str]:
        indices = ((row, int(number) - start) for row, number in numbers.items())
        return {row: choices[row][i] for row, i in indices if 0 <= i < len(choices[row])}

    zero_based, one_based = choices_from(0), choices_from(1)
    best = max(zero_based, one_based, key=len)
    if from_zero and len(best) < len(numbers):
        listed = named(sorted(set(numbers.values())))
        raise InputError(f"{file_name}: {listed} cannot number its choices")
    if 2 * len(best) < len(answered):
        return []
    if len(zero_based) == len(one_based) and not from_zero:
        raise InputError(f"{file_name}: do its choices count from 0 or 1? Give their texts")
    return [best.get(row, reply) for row, reply in enumerate(replies)]
