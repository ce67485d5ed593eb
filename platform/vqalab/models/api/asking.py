"""Getting a reply to each of many requests, from the kept ones or from the server."""

import asyncio
from collections.abc import Mapping, Sequence

from vqalab.errors import InputError, named
from vqalab.models.api.client import Client, open_client
from vqalab.models.api.endpoint import Endpoint
from vqalab.models.api.messages import Request
from vqalab.models.api.reply_store import Reply, ReplyStore
from vqalab.models.api.responses import RequestError, ServerError
from vqalab.models.api.throttle import ClosedError
from vqalab.store.progress import ProgressReporter, StoppedError

_SAVE_SECONDS = 0.25
_MOST_FAILURES_IN_A_ROW = 8


def ask_all(
    endpoint: Endpoint, store: ReplyStore, requests: Sequence[Request], progress: ProgressReporter
) -> list[Reply]:
    """Return each request's reply. If any is lacking, keep the others and raise an `InputError`."""
    keys = [request.key for request in requests]
    by_key = dict(zip(keys, requests, strict=True))
    replies = store.find(by_key)
    if missing := {key: request for key, request in by_key.items() if key not in replies}:
        asyncio.run(_Asker(endpoint, missing, replies).run(store, progress))
    return [replies[key] for key in keys]


class _Asker:
    """Sends the `missing` requests, and adds what comes back to `replies`."""

    def __init__(
        self, endpoint: Endpoint, missing: Mapping[str, Request], replies: dict[str, Reply]
    ) -> None:
        self._endpoint, self._queue, self._replies = endpoint, iter(missing.items()), replies
        self._total = len(replies) + len(missing)
        self._unsaved: dict[str, Reply] = {}
        self._failures: dict[str, RequestError] = {}
        """Why a request has failed for good, by its question's id."""
        self._failures_in_a_row = 0

    async def run(self, store: ReplyStore, progress: ProgressReporter) -> None:
        async with open_client(self._endpoint) as client:
            workers = (self._work(client) for _ in range(self._endpoint.concurrency))
            # Whatever ends the work, the requests under way are paid for, and so are waited for.
            ended = asyncio.gather(*workers, return_exceptions=True)
            while self._unsaved or not ended.done():
                await asyncio.wait([ended], timeout=_SAVE_SECONDS)
                arrived, self._unsaved = self._unsaved, {}
                await asyncio.to_thread(store.add, arrived)
                self._replies |= arrived
                status = f"reply {len(self._replies):,}/{self._total:,}"
                if progress.report(status + (client.trouble and f", retrying: {client.trouble}")):
                    client.throttle.is_closed = True
        if len(self._replies) < self._total:
            errors = (e for e in ended.result() if e and not isinstance(e, ClosedError))
            raise self._explain(next(errors, None))

    async def _work(self, client: Client) -> None:
        """Send one request after another, until none is left or nothing more can be gained."""
        try:
            for key, request in self._queue:
                body = await asyncio.to_thread(request.body, self._endpoint.name)
                try:
                    reply = await client.complete(body)
                except RequestError as error:
                    self._failures[request.question_id] = error
                    self._failures_in_a_row += 1
                    if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
                        client.throttle.is_closed = True
                else:
                    self._unsaved[key], self._failures_in_a_row = reply, 0
        except Exception:
            client.throttle.is_closed = True
            raise

    def _explain(self, error: BaseException | None) -> BaseException:
        """Return the error to raise when replies are lacking, given any that ended a worker."""
        if isinstance(error, ServerError):
            cause = str(error)
        elif error or not self._failures:
            return error or StoppedError()
        else:
            ids = sorted(self._failures)
            which = f"question {ids[0]}" if len(ids) == 1 else f"questions {named(ids)}, the first"
            cause = f"it failed on {which} with: {self._failures[ids[0]]}"
        outcome = "Nothing is scored without all replies"
        if self._replies:
            outcome += f"; {len(self._replies):,} of {self._total:,} are kept for the next run"
        return InputError(f"{self._endpoint.url}: {cause}. {outcome}")
