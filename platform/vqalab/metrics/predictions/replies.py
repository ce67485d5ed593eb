"""Reading replies to choice questions: "B", "(B)", "B. text", a number, or the choice's text."""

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


def chosen_by_letter(
    replies: Texts, choices: Sequence[Sequence[str]]
) -> tuple[list[str | None], int]:
    """Each reply as the choice that it names, or as it is; and how many do so by a letter alone."""
    by_text = [
        as_spelled(reply and reply.strip(), options)
        for reply, options in zip(replies, choices, strict=True)
    ]
    by_letter = list(map(_by_letter, replies, choices))
    readings = [
        (text in options, letter is not None)
        for text, letter, options in zip(by_text, by_letter, choices, strict=True)
    ]
    lettered, worded = readings.count((False, True)), readings.count((True, False))
    # A choice may itself be a letter. Then a reply means what the file's other replies mean.
    chosen = [
        letter if is_letter and (not is_text or lettered > worded) else text if is_text else reply
        for reply, text, letter, (is_text, is_letter) in zip(
            replies, by_text, by_letter, readings, strict=True
        )
    ]
    return chosen, lettered


def _by_letter(reply: str | None, choices: Sequence[str]) -> str | None:
    if not reply or not (match := _LETTER.match(reply) or _LETTER_AND_TEXT.match(reply)):
        return None
    place = ascii_uppercase.index((match[1] or match[2]).upper())
    if place >= len(choices):
        return None
    is_whole = match.re is _LETTER or clean_answer(match[2]) == clean_answer(choices[place])
    return choices[place] if is_whole else None


def chosen_by_number(
    name: str, replies: Texts, choices: Sequence[Sequence[str]], *, from_zero: bool
) -> list[str | None] | None:
    """Only if most replies are numbers and not choices, since a number may be a choice's text."""
    matches = [
        _NUMBER.fullmatch(reply.strip()) if reply and options else None
        for reply, options in zip(replies, choices, strict=True)
    ]
    numbered = [
        (match[1], options) for match, options in zip(matches, choices, strict=True) if match
    ]
    asked = sum(bool(reply and options) for reply, options in zip(replies, choices, strict=True))
    if 2 * sum(number not in options for number, options in numbered) < max(asked, 1):
        return None
    fits = [sum(0 <= int(n) - start < len(options) for n, options in numbered) for start in (0, 1)]
    if from_zero and fits[0] < len(numbered) and fits[1] < len(numbered):
        numbers = named(sorted({number for number, _ in numbered}))
        raise InputError(f"{name}: {numbers} cannot number its choices")
    if 2 * max(fits) < asked:
        return None
    if fits[0] == fits[1] and not from_zero:
        raise InputError(f"{name}: do its choices count from 0 or 1? Give their texts")
    places = (int(match[1]) - fits.index(max(fits)) if match else -1 for match in matches)
    triples = zip(places, replies, choices, strict=True)
    return [
        options[place] if 0 <= place < len(options) else reply for place, reply, options in triples
    ]
