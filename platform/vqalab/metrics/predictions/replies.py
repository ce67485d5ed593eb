"""Reading replies to choice questions: "B", "(B)", "B. text", a number, or the choice's text."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from vqalab.errors import InputError, named
from vqalab.metrics.answers import Texts
from vqalab.metrics.choices import as_spelled

_LEAD_IN = r"(?i:(?:the\s+)?(?:correct\s+|best\s+)?(?:answer|option|choice)(?:\s+is)?\s*:?\s*)?"
# Before more text a letter needs its stop or bracket, or "A dog" would be choice A.
_LETTER = re.compile(
    rf"[\s*]*{_LEAD_IN}[\s*]*(?:[(\[]?([A-Za-z])[)\].:]*[\s*]*\Z|\(?([A-Z])(?:[).:]+\**\s|\s*\n))"
)


def chosen_by_letter(
    replies: Texts, choices: Sequence[Sequence[str]]
) -> tuple[list[str | None], int]:
    """Each reply as the choice that it names, or as it is; and how many do so by a letter alone."""
    by_text = [
        as_spelled(reply and reply.strip(), own)
        for reply, own in zip(replies, choices, strict=True)
    ]
    by_letter = list(map(_by_letter, replies, choices))
    readings = [
        (text in own, letter is not None)
        for text, letter, own in zip(by_text, by_letter, choices, strict=True)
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
    if not reply or not (match := _LETTER.match(reply)):
        return None
    place = ascii_uppercase.index((match[1] or match[2]).upper())
    return choices[place] if place < len(choices) else None


def chosen_by_number(
    name: str, replies: Texts, choices: Sequence[Sequence[str]], *, from_zero: bool
) -> list[str | None] | None:
    """Only if all replies are numbers and most are not choices, since a number may be an answer."""
    pairs = [
        (reply.strip().removesuffix(".0"), own)
        for reply, own in zip(replies, choices, strict=True)
        if reply and own
    ]
    numbers = {number.strip("().") for number, _ in pairs}
    is_worded = 2 * sum(number in own for number, own in pairs) > len(pairs)
    if (
        is_worded
        or not pairs
        or not all(number.isdecimal() and len(number) < 4 for number in numbers)
    ):
        return None
    most = max(len(own) for _, own in pairs)
    starts = [start for start in (0, 1) if all(0 <= int(n) - start < most for n in numbers)]
    if from_zero and not starts:
        raise InputError(f"{name}: {named(sorted(numbers))} cannot number {most} choices")
    if len(starts) > 1 and not from_zero:
        raise InputError(f"{name}: do its choices count from 0 or 1? Give their texts")
    if not starts:
        return None

    def chosen(reply: str | None, own: Sequence[str]) -> str | None:
        place = (
            int(reply.strip().removesuffix(".0").strip("().")) - starts[0] if reply and own else -1
        )
        return own[place] if 0 <= place < len(own) else reply

    return list(map(chosen, replies, choices))
