"""Runs one replica's models, each behind a batching queue."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from ray import serve
from starlette.exceptions import HTTPException

from vqalab.bundles.card import training_data
from vqalab.bundles.feature_cache import FeatureCache
from vqalab.bundles.format import Bundle
from vqalab.bundles.model import Model
from vqalab.bundles.replies import Reply
from vqalab.bundles.request import AskRequest
from vqalab.devices.allocator import keep_freed_memory
from vqalab.devices.health import gpu_problem
from vqalab.errors import InputError, nearest_hint
from vqalab.models.predictor import SharedModels
from vqalab.serving.metrics import ReplicaMetrics
from vqalab.serving.settings import Launch

_Outcome = Reply | Exception
_Batcher = Callable[[AskRequest], Awaitable[_Outcome]]


class Service:
    """The loaded models of one replica, which answer concurrent requests in batches."""

    def __init__(self, launch: Launch, replica_id: str) -> None:
        device = "cuda" if launch.gpus else "cpu"
        if launch.gpus and (problem := gpu_problem()):
            raise InputError(
                f"the GPU cannot be used: {problem}. Install a build of torch that suits the card "
                "and its driver, hide the card with CUDA_VISIBLE_DEVICES, or set gpus to 0"
            )
        self._uses_gpu = bool(launch.gpus)
        self.fault: str | None = None
        """Why this process can answer no more questions, once its GPU has failed."""
        keep_freed_memory(device)
        shared, cache = SharedModels(device), FeatureCache(launch.cache_mb * 2**20)
        self.models = {}
        self.origins: dict[str, dict[str, Any]] = {}
        """Which run each model is. Replies carry this, since an update may change it any time."""
        for name, folder in launch.bundles.items():
            bundle = Bundle.open(folder)
            if launch.digests.get(name, bundle.digest) != bundle.digest:
                raise InputError(
                    f"{folder}: the bundle has changed since the server started; export an update "
                    "into a new folder, and serve that"
                )
            self.origins[name] = _origin(bundle)
            self.models[name] = Model(bundle, shared, cache, name in (launch.trusted or ()))
        self.metrics = ReplicaMetrics(replica_id, cache)
        self._batchers = {name: self._start_batcher(name, launch) for name in self.models}

    def require_model(self, name: str) -> Model:
        """Return the model of this name, or refuse the request with a 404."""
        if name not in self.models:
            hint = nearest_hint(name[:100], self.models)
            raise HTTPException(404, f"no model is called '{name[:100]}'; {hint}")
        return self.models[name]

    async def answer(self, name: str, request: AskRequest) -> Reply:
        """Add a request to the next batch of the model `name`, and return its reply."""
        started = time.perf_counter()
        outcome = await self._batchers[name](request)
        seconds = time.perf_counter() - started
        if isinstance(outcome, Exception):
            label, status = ("refused", 422) if isinstance(outcome, InputError) else ("failed", 500)
            self.metrics.record_request(name, label, seconds)
            # Requests may share `outcome`, so raising it would pile up all of their frames in it.
            raise HTTPException(status, str(outcome))
        self.metrics.record_request(name, "answered", seconds)
        return {"model": name, "origin": self.origins[name]} | outcome

    def _start_batcher(self, name: str, launch: Launch) -> _Batcher:
        """Warm a model up, and return a function that answers one request as part of a batch."""
        # Each model has a thread to itself, so that a slow model holds up no other.
        torch_threads = launch.threads or launch.cpus or 1
        thread = ThreadPoolExecutor(1, name, torch.set_num_threads, (torch_threads,))
        model = self.models[name]
        thread.submit(model.warm_up).result()

        # Nothing waits for a batch to fill. A batch is whatever arrived while the last one ran.
        @serve.batch(max_batch_size=launch.max_batch, batch_wait_timeout_s=0)
        async def batcher(requests: list[AskRequest]) -> list[_Outcome]:
            self.metrics.record_batch(name, len(requests))
            return await asyncio.wrap_future(thread.submit(self._answer_batch, model, requests))

        return batcher

    def _answer_batch(self, model: Model, requests: Sequence[AskRequest]) -> list[_Outcome]:
        """Return each request's reply or error. If the whole batch fails, each is tried alone."""
        try:
            return list(model.answer(requests))
        except Exception as error:
            if len(requests) > 1:
                return [self._answer_batch(model, [request])[0] for request in requests]
            logging.getLogger("ray.serve").exception("A question failed")
            if self._uses_gpu and not self.fault:
                self.fault = gpu_problem()
            message = f"the model failed ({type(error).__name__}); the server's log has the cause"
            return [RuntimeError(message)]


def _origin(bundle: Bundle) -> dict[str, Any]:
    card = bundle.card
    origin = {key: card[key] for key in ("label", "study", "seed", "split_seed")}
    pairs = zip(bundle.members, card["models"], strict=True)
    seeds = {member["name"]: model["seed"] for member, model in pairs} if bundle.is_ensemble else {}
    return origin | {"member_seeds": seeds, "trained_on": training_data(card)}
