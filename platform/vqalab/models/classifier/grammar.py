"""Part-of-speech rules: which words are visual concepts, and which one a question asks about."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from textblob.en.inflect import singularize
from textblob.en.taggers import PatternTagger

from vqalab.data.question_types import prefix_length
from vqalab.data.text import NUMBER_WORDS, STOP_WORDS

Role = Literal["object", "attribute", "participle", "other"]

_PICTURE = frozenset({"picture", "photo", "photograph", "image", "scene", "pic"})
# Nouns that speak of the question or the picture, and of nothing to be seen in it.
_ABSTRACT = _PICTURE | {
    "color", "colour", "shape", "kind", "type", "sort", "number", "name", "object", "thing", "item",
}  # fmt: skip
_NOT_SEEN = _ABSTRACT | {"many"}
_NOTHING = (["0"], ["zero"], ["none"])
_DIGITS = {word: str(number) for number, word in enumerate(NUMBER_WORDS)}
# The tagger sees each word alone, and takes several of these verbs for nouns.
_EMPTY = STOP_WORDS | {
    "yes", "no", "visible", "shown", "pictured", "seen", "present", "show", "shows", "showing",
    "look", "looks", "appear", "appears", "seem", "seems", "depict", "depicts", "count",
}  # fmt: skip


@lru_cache(maxsize=2**17)
def role_of(word: str) -> Role:
    if word.isdecimal() or word in _DIGITS:
        return "attribute"
    if word in _EMPTY:
        return "other"
    tag = PatternTagger().tag(word, tokenize=False)[0][1]
    if tag.startswith("NN"):
        return "object"
    if tag.startswith("JJ") or tag == "CD":
        return "attribute"
    return "participle" if tag in ("VBG", "VBN") else "other"


@lru_cache(maxsize=2**17)
def concept_of(word: str) -> str:
    """One name for "dog" and "dogs", or "two" and "2". "Shorts" does not become "short"."""
    if role_of(word) == "object" and PatternTagger().tag(word, tokenize=False)[0][1] == "NNS":
        singular = singularize(word)
        return singular if singular and role_of(singular) == "object" else word
    return _DIGITS.get(word, word)


def asked_about(question: Sequence[str]) -> range:
    """The positions of a question's last noun phrase or adjective, outside its type's prefix."""
    start = prefix_length(question)
    telling = [
        position
        for position in range(start, len(question))
        if role_of(question[position]) != "other" and question[position] not in _PICTURE
    ]
    if not telling:
        return range(max(start, len(question) - 1), len(question))
    first = last = telling[-1]
    if role_of(question[last]) == "object":
        while first - 1 in telling and role_of(question[first - 1]) != "participle":
            first -= 1
    return range(first, last + 1)


def content_words(question: Sequence[str]) -> list[str]:
    """The nouns, adjectives and participles that name something to be seen, in their order."""
    return [word for word in question if role_of(word) != "other" and word not in _NOT_SEEN]


def absent_concepts(question: Sequence[str], answer: Sequence[str]) -> set[str]:
    """The concept that an answer of no or 0 denies. Of "a red car", it may be either word."""
    if list(answer) == ["no"]:
        denied = [question[position] for position in asked_about(question)]
    else:
        denied = content_words(question) if list(answer) in _NOTHING else []
    denied = [word for word in denied if role_of(word) in ("object", "attribute")]
    return {concept_of(denied[0])} - _ABSTRACT if len(denied) == 1 else set()


def visible_concepts(question: Sequence[str], answer: Sequence[str]) -> set[str]:
    """The concepts that a question and its answer show to be in the image."""
    if list(answer) in _NOTHING:
        return {"0"}
    denied = asked_about(question) if list(answer) == ["no"] else range(0)
    named = {
        concept_of(word)
        for position, word in enumerate(question)
        if position not in denied and role_of(word) in ("object", "attribute")
    }
    # Whatever its part of speech, an answer such as "skiing" is something to recognise.
    answered = {concept_of(word) for word in answer if word not in _EMPTY}
    return (named - _ABSTRACT) | answered
