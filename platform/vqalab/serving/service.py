"""One replica's models, each behind its own batching queue."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from ray import serve

from vqalab.bundles.feature_cache import FeatureCache
from vqalab.bundles.format import Bundle
from vqalab.bundles.model import Model
from vqalab.bundles.replies import Reply
from vqalab.bundles.request import AskRequest
from vqalab.devices.allocator import keep_freed_memory
from vqalab.errors import InputError, nearest_hint
from vqalab.models.predictor import SharedModels
from vqalab.serving.errors import RefusalError
from vqalab.serving.metrics import Metrics
from vqalab.serving.settings import Launch

_Outcome = Reply | Exception


class Service:
    def __init__(self, launch: Launch, device: str, replica: str) -> None:
        keep_freed_memory(device)
        host, views = SharedModels(device), FeatureCache(launch.cache_mb * 2**20)
        self.models = {}
        for name, folder in launch.bundles.items():
            bundle = Bundle.open(folder)
            if launch.digests.get(name, bundle.digest) != bundle.digest:
                raise InputError(f"{folder} has changed since it was deployed; deploy it again")
            self.models[name] = Model(bundle, host, views)
        self.metrics = Metrics(replica, views)
        self._queues = {name: self._queue(name, launch) for name in self.models}

    def require(self, name: str) -> Model:
        if name not in self.models:
            hint = nearest_hint(name[:100], self.models)
            raise RefusalError(404, f"no model is called '{name[:100]}'; {hint}")
        return self.models[name]

    async def answer(self, name: str, question: AskRequest) -> Reply:
        started = time.perf_counter()
        outcome = await self._queues[name](question)
        kind = "refused" if isinstance(outcome, InputError) else "failed"
        kind = kind if isinstance(outcome, Exception) else "answered"
        self.metrics.request(name, kind, time.perf_counter() - started)
        if isinstance(outcome, Exception):
            # A new one: the old may be shared, and would gather each request's frames.
            raise RefusalError(422 if kind == "refused" else 500, str(outcome))
        return {"model": name} | outcome

    def _queue(self, name: str, launch: Launch) -> Callable[[AskRequest], Awaitable[_Outcome]]:
        # A thread for each model, so that a slow one holds up no other.
        threads = launch.threads or launch.cpus or 1
        thread = ThreadPoolExecutor(1, name, torch.set_num_threads, (threads,))
        model = self.models[name]
        thread.submit(model.warm_up).result()

        # Without waiting: a batch is whatever arrived while the last one ran.
        @serve.batch(max_batch_size=launch.max_batch, batch_wait_timeout_s=0)
        async def batched(questions: list[AskRequest]) -> list[_Outcome]:
            self.metrics.batch(name, len(questions))
            return await asyncio.wrap_future(thread.submit(_isolated, model, questions))

        return batched


def _isolated(model: Model, questions: Sequence[AskRequest]) -> list[_Outcome]:
    """If a batch fails as a whole, each question is tried alone."""
    try:
        return list(model.answer(questions))
    except Exception as error:
        if len(questions) > 1:
            return [_isolated(model, [question])[0] for question in questions]
        logging.getLogger("ray.serve").exception("A question failed")
        return [
            RuntimeError(f"the model failed with a {type(error).__name__}; see the server's log")
        ]
