"""A loaded bundle."""

import io
import math
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from vqalab.bundles.feature_cache import DEFAULT_CACHE_MB, FeatureCache
from vqalab.bundles.format import Bundle
from vqalab.bundles.replies import Reply, reply_of
from vqalab.bundles.request import AskRequest
from vqalab.data.text import clean_answer
from vqalab.errors import InputError
from vqalab.metrics.choices import as_spelled, nearest_choices
from vqalab.models.ensemble.distribution import AnswerDistribution, combined
from vqalab.models.predictor import Predictor, Query, SharedModels
from vqalab.settings import absolute, require_path
from vqalab.store.files import File

# A bundle names one of these, and so cannot make us run anything else.
_PREDICTORS = {
    "gvqa": "vqalab.models.gvqa.predictor:load",
    "classifier": "vqalab.models.classifier.stages:load",
    "prior": "vqalab.models.baselines.prior_answers:load",
    "san": "vqalab.models.san.stored_bundle:load",
    "umae": "vqalab.models.umae.predictor:UmaePredictor",
}


def load(bundle: str | Path, device: str | None = None) -> "Model":
    """A bundle, ready to answer on `device`: by default a GPU, if there is one."""
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    return Model(Bundle.open(bundle), SharedModels(device), FeatureCache(DEFAULT_CACHE_MB * 2**20))


class Model:
    def __init__(self, bundle: Bundle, host: SharedModels, views: FeatureCache) -> None:
        """Models with one `host` and `views` share their backbones and what those have seen."""
        bundle.check()
        self.name, self.card = bundle.name, bundle.card
        self._bundle, self._views = bundle, views
        self._members = {own["name"]: _predictor(own, host) for own in bundle.members}
        encoders = (encoder for member in self._members.values() for encoder in member.encoders)
        self._viewers = list(dict.fromkeys(encoders))

    def __repr__(self) -> str:
        return f"<{self.card['label']}, from the study {self.card['study']}>"

    def ask(
        self,
        image: str | Path | bytes | Image.Image,
        question: str,
        choices: Sequence[str] | None = None,
        *,
        explain: bool = True,
        objects: Sequence[str] | None = None,
    ) -> Reply:
        """The reply that the endpoint would give. Bad input raises `InputError`."""
        fields = {"question": question, "choices": choices, "explain": explain, "objects": objects}
        (reply,) = self.answer([AskRequest.of(_content(image), fields)])
        if isinstance(reply, InputError):
            raise reply
        return reply

    def warm_up(self) -> None:
        """So that the first question does not pay for loading and compiling."""
        self.ask(Image.new("RGB", (64, 64), "grey"), "Is it grey?", ["grey", "a cloud"])

    def answer(self, questions: Sequence[AskRequest]) -> list[Reply | InputError]:
        """As one batch, in which a bad image fails alone."""
        views = self._views.of(self._viewers, {own.photo: own.image for own in questions})
        queries = [
            Query(own.photo, w.question, w.choices or (), w.objects, w.explain, seen)
            for own, w in ((own, own.wording) for own in questions)
            if not isinstance(seen := views[own.photo], InputError)
        ]
        replies = iter(self._replies(queries) if queries else ())
        outcomes = (views[own.photo] for own in questions)
        return [own if isinstance(own, InputError) else next(replies) for own in outcomes]

    def _replies(self, queries: Sequence[Query]) -> list[Reply]:
        results = {name: member.predict(queries) for name, member in self._members.items()}
        rows, votes = next(iter(results.values()))
        if self._bundle.is_ensemble:
            votes = combined([own for _, own in results.values()], self._bundle.weights)
            rows = votes.ranked()
        replies = []
        for number, (row, query) in enumerate(zip(rows, queries, strict=True)):
            if query.choices and "choice" not in row:
                row |= self._choice(row["answer"], query.choices, votes, number)
            replies.append(reply := reply_of(row, query.choices, explain=query.explain))
            if self._bundle.is_ensemble:
                reply["members"] = [
                    {"name": name} | reply_of(own[number], query.choices, explain=query.explain)
                    for name, (own, _) in results.items()
                ]
        return replies

    def _choice(
        self, answer: str, choices: Sequence[str], votes: AnswerDistribution, row: int
    ) -> Reply:
        """As its study mapped answers, if it did; else the likeliest choice that it knows."""
        spelled = as_spelled(answer, choices)
        if spelled in choices or self._bundle.vectors:
            return {"choice": nearest_choices([spelled], [choices], self._bundle.vectors)[0]}
        known = dict(zip(votes.answers, votes.log_probabilities[row].tolist(), strict=True))
        values = [known.get(clean_answer(choice), -math.inf) for choice in choices]
        if max(values) == -math.inf:
            return {"notes": ["none of the choices is an answer that this model can give"]}
        return {"choice": choices[values.index(max(values))]}


def _predictor(member: dict[str, Any], host: SharedModels) -> Predictor:
    if member["predictor"] not in _PREDICTORS:
        raise InputError(f"this vqalab cannot run a '{member['predictor']}' model; upgrade it")
    return pkgutil.resolve_name(_PREDICTORS[member["predictor"]])(host, **member["arguments"])


def _content(image: str | Path | bytes | Image.Image) -> bytes:
    if isinstance(image, Image.Image):
        # Without loss, and with all that decides how it is read.
        exif = image.getexif()
        image = image.convert("RGBA") if image.has_transparency_data else image
        image.save(stream := io.BytesIO(), "TIFF", exif=exif)
        return stream.getvalue()
    if isinstance(image, bytes):
        return image
    require_path(image, "an image that is neither bytes nor Pillow's")
    return File(str(absolute(image))).read_bytes()
