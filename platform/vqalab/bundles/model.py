"""Loads a bundle, and answers questions with it."""

import math
import pkgutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from vqalab.bundles.feature_cache import DEFAULT_CACHE_MB, FeatureCache
from vqalab.bundles.format import Bundle
from vqalab.bundles.replies import Reply, build_reply
from vqalab.bundles.request import AskRequest, image_bytes
from vqalab.data.text import clean_answer
from vqalab.devices.health import usable_device
from vqalab.errors import InputError
from vqalab.metrics.choices import as_spelled, nearest_choices
from vqalab.models.ensemble.distribution import AnswerDistribution, combined
from vqalab.models.predictor import Predictor, Query, SharedModels
from vqalab.store.user_code import importing_from

# A bundle names one of these, and so cannot make us run anything else unless it is trusted.
_PREDICTORS = {
    "gvqa": "vqalab.models.gvqa.predictor:load",
    "classifier": "vqalab.models.registry:load_classifier",
    "own": "vqalab.models.own.predictor:AnswererPredictor",
    "own-classifier": "vqalab.models.own.predictor:load_classifier",
    "prior": "vqalab.models.baselines.prior_answers:load",
    "san": "vqalab.models.san.stored_bundle:load",
    "umae": "vqalab.models.umae.predictor:UmaePredictor",
}


def load(bundle: str | Path, device: str | None = None, *, trust_code: bool = False) -> "Model":
    """Load a bundle, ready to answer questions. This needs no Ray, workspace or connection.

    Args:
        bundle: A folder that `vqalab.export` wrote.
        device: A torch device, such as `"cpu"`. By default it is a GPU, if torch can use one.
        trust_code: Whether to run the Python code in a bundle of someone's own family. Such code
            can do whatever you can.

    Returns:
        The bundle's model or ensemble.

    Raises:
        InputError: The folder is not a bundle, is damaged, needs a newer vqalab, or holds code that
            is not trusted; or torch cannot use the device.

    Example:
        >>> model = vqalab.load("my-bundle")
        >>> reply = model.ask("scene.jpg", "What color is the star?")
    """
    shared = SharedModels(usable_device(device))
    return Model(Bundle.open(bundle), shared, FeatureCache(DEFAULT_CACHE_MB * 2**20), trust_code)


class Model:
    """A trained model or ensemble that answers questions about images. `vqalab.load` makes one.

    It runs the code that made the study's predictions. It keeps the features of recent images, so
    a second question about an image is faster than the first.

    Attributes:
        name: The id of the variant or ensemble that was exported.
        card: Where the model came from, with its settings and its scores, as JSON.

    Example:
        >>> model = vqalab.load("my-bundle", device="cpu")
        >>> for question in ("Is there a star?", "What color is it?"):
        ...     print(model.ask("scene.jpg", question)["answer"])
    """

    def __init__(
        self, bundle: Bundle, shared: SharedModels, cache: FeatureCache, trust_code: bool = False
    ) -> None:
        """Load `bundle`. Models with the same `shared` and `cache` share backbones and features."""
        bundle.index.require_trust(trust_code)
        bundle.verify()
        self.name, self.card = bundle.name, bundle.card
        self._bundle, self._cache = bundle, cache
        self._members = {spec["name"]: _load_predictor(spec, shared) for spec in bundle.members}
        encoders = (encoder for member in self._members.values() for encoder in member.encoders)
        self._encoders = list(dict.fromkeys(encoders))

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
        columns: Mapping[str, str] | None = None,
    ) -> Reply:
        """Answer one question about one image, as the endpoint would.

        Args:
            image: An image file's path or its bytes, or a Pillow image.
            question: The question, in at most 2,000 characters.
            choices: Answers to choose among. The reply then also has a `choice`.
            explain: Whether the reply includes what the model can show of its reasons, such as
                `attention` or an `explanation`. Leaving those out is faster.
            objects: For UMAE, the names of the objects in the image, in place of its detector's.
            columns: The text for each column of a table that the model's prompts name.

        Returns:
            A dictionary with the `answer`, its `confidence` where the model has one, and the
            `alternatives`. An ensemble adds `members`. docs/serving.md lists every key.

        Raises:
            InputError: The image cannot be read, the question has no words, or an argument is too
                large.

        Example:
            >>> reply = model.ask("scene.jpg", "What color is the star?", choices=["red", "blue"])
            >>> print(reply["answer"], reply["choice"])
        """
        fields = {"question": question, "choices": choices, "explain": explain, "objects": objects}
        request = AskRequest.parse(image_bytes(image), fields | {"columns": columns})
        (reply,) = self.answer([request])
        if isinstance(reply, InputError):
            raise reply
        return reply

    def warm_up(self) -> None:
        """Ask a dummy question, so that the first real one need not load or compile anything."""
        self.ask(Image.new("RGB", (64, 64), "grey"), "Is it grey?", ["grey", "a cloud"])

    def answer(self, requests: Sequence[AskRequest]) -> list[Reply | InputError]:
        """Answer the requests as one batch. A request with a bad image gets an error instead."""
        encoded = self._cache.encode(self._encoders, {r.image_id: r.image for r in requests})
        outcomes = [encoded[request.image_id] for request in requests]
        queries = [
            _build_query(request, features)
            for request, features in zip(requests, outcomes, strict=True)
            if not isinstance(features, InputError)
        ]
        replies = iter(self._predict(queries) if queries else ())
        return [o if isinstance(o, InputError) else next(replies) for o in outcomes]

    def _predict(self, queries: Sequence[Query]) -> list[Reply]:
        """Run every member on the queries, and combine their answers if they are an ensemble."""
        predictions = [member.predict(queries) for member in self._members.values()]
        rows, distribution = predictions[0]
        member_rows, member_distributions = zip(*predictions, strict=True)
        if self._bundle.is_ensemble:
            distribution = combined(member_distributions, self._bundle.weights)
            rows = distribution.ranked()
            for row, of_members in zip(rows, zip(*member_rows, strict=True), strict=True):
                unknown = (word for each in of_members for word in each.get("unknown_words") or ())
                row["unknown_words"] = list(dict.fromkeys(unknown)) or None
        replies = []
        for index, (row, query) in enumerate(zip(rows, queries, strict=True)):
            if query.choices and "choice" not in row:
                row |= self._choose(row["answer"], query.choices, distribution, index)
            replies.append(reply := build_reply(row, query))
            if self._bundle.is_ensemble:
                reply["members"] = [
                    {"name": name} | build_reply(predicted[index], query)
                    for name, predicted in zip(self._members, member_rows, strict=True)
                ]
        return replies

    def _choose(
        self, answer: str, choices: Sequence[str], distribution: AnswerDistribution, index: int
    ) -> Reply:
        """Return the `choice` for the question at `index`, or a note that none can be made.

        If the study mapped answers to choices by word vectors, so does this. Otherwise the choice
        is the likeliest of those in the model's vocabulary.
        """
        spelled = as_spelled(answer, choices)
        if spelled in choices or self._bundle.vectors:
            return {"choice": nearest_choices([spelled], [choices], self._bundle.vectors)[0]}
        log_probabilities = distribution.log_probabilities[index].tolist()
        known = dict(zip(distribution.answers, log_probabilities, strict=True))
        scores = [known.get(clean_answer(choice), -math.inf) for choice in choices]
        if max(scores) == -math.inf:
            return {"notes": ["none of the choices is an answer that this model can give"]}
        return {"choice": choices[scores.index(max(scores))]}


def _load_predictor(spec: dict[str, Any], shared: SharedModels) -> Predictor:
    if spec["predictor"] not in _PREDICTORS:
        raise InputError(
            f"this version of vqalab cannot run the bundle's '{spec['predictor']}' model; upgrade "
            "vqalab"
        )
    build = partial(pkgutil.resolve_name(_PREDICTORS[spec["predictor"]]), shared)
    if "code" not in spec:
        return build(**spec["arguments"])
    name, code = spec["code"]["family"], spec["code"]
    try:
        with importing_from(code["folder"], name.partition(":")[0]):
            return build(family=pkgutil.resolve_name(name)(**code["settings"]), **spec["arguments"])
    except ImportError as error:
        raise InputError(
            f"the bundle's code for {name} needs a library that is missing; install it ({error})"
        ) from None


def _build_query(request: AskRequest, features: Any) -> Query:
    ask, image_id = request.fields, request.image_id
    return Query(
        image_id,
        ask.question,
        ask.choices or (),
        ask.objects,
        ask.explain,
        features,
        ask.columns or {},
    )
