"""A server that refuses, stalls or limits the rate costs no reply and gives no wrong score."""

import asyncio
import signal
import socket
import threading
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from tests.lab import accuracies
from tests.models.api.conftest import QUESTIONS
from tests.models.api.stand_in import HANG_UP, STALL, TRICKLE, completion, error, standing_in
from vqalab import InputError
from vqalab.cluster.stopping import stopping_gently
from vqalab.models.api import throttle
from vqalab.models.api.client import _proxy_for
from vqalab.models.api.responses import retry_after
from vqalab.store.progress import ProgressReporter, StoppedError

KEY = "sk-made-up/0123456789abcdef"


def times_answered(server):
    return Counter((asked.image, asked.text) for asked in server.answered)


def assert_finishes(lab, server, *changes):
    """The study now scores as if nothing had happened, and no question was answered twice."""
    assert list(accuracies(lab.results(*changes)).values()) == [100]
    assert list(times_answered(server).values()) == [1] * QUESTIONS


def test_passing_faults_are_retried(lab, server):
    faults = [*map(error, (408, 409, 429, 500, 502, 503, 504)), HANG_UP, STALL, TRICKLE]
    faults += [(200, {}, "<html>"), (200, {}, {"error": "lost"}), completion("Re", "abort")]
    right = server.respond
    server.respond = lambda asked: faults[asked.number] if faults[asked.number :] else right(asked)
    results = lab.results("model.timeout=2", "model.retries=20")
    assert list(accuracies(results).values()) == [100]


def test_a_server_that_takes_two_requests_at_once_is_not_flooded(lab, server):
    places, right = threading.Semaphore(2), server.respond

    def respond(asked):
        if not places.acquire(blocking=False):
            return error(429, retry_after_ms=20)
        server.is_closing.wait(0.02)
        places.release()
        return right(asked)

    server.respond = respond
    assert_finishes(lab, server)
    assert len(server.asked) < 3 * QUESTIONS


def test_requests_run_side_by_side_up_to_the_bound(lab, server):
    together, right = threading.Barrier(4, timeout=60), server.respond
    server.respond = lambda asked: (together.wait(), right(asked))[1]
    assert_finishes(lab, server, "model.concurrency=4")
    assert server.most_running == 4


def test_a_refusal_pauses_every_request_as_long_as_it_asks_and_each_further_one_longer(monkeypatch):
    clock = SimpleNamespace(now=100.0)

    async def sleep(seconds):
        clock.now += 0.125

    monkeypatch.setattr(throttle, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(throttle, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(throttle, "_FIRST_DELAY", 1)

    async def turns(asked_waits):
        gate = throttle.Throttle(8)
        for wait in asked_waits:
            async with gate.turn() as sent_at:
                yield sent_at
                clock.now += 0.125
                gate.slow_down(sent_at, wait)
                gate.slow_down(sent_at, 0)  # Another request of the same burst is refused too.

    async def pauses():
        times = [sent_at async for sent_at in turns([30, *[0] * 8])]
        return [later - earlier - 0.125 for earlier, later in pairwise(times)]

    for pause, least in zip(asyncio.run(pauses()), [30, 2, 4, 8, 16, 32, 60, 60], strict=True):
        assert least <= pause <= least * 1.25 + 0.125


@pytest.mark.parametrize("status", [429, 500])
def test_no_request_is_repeated_sooner_than_the_server_asks(lab, server, status):
    right, arrivals = server.respond, []

    def respond(asked):
        arrivals.append(time.monotonic())
        return right(asked) if asked.number else error(status, retry_after=0.3)

    server.respond = respond
    assert_finishes(lab, server, "model.concurrency=1")
    assert arrivals[1] >= arrivals[0] + 0.3


def test_retry_after_is_read_in_each_of_its_forms():
    date = format_datetime(datetime.now(UTC) + timedelta(hours=10), usegmt=True)
    assert retry_after({"retry-after": date}) == pytest.approx(36_000, abs=600)
    assert retry_after({"retry-after": "2", "retry-after-ms": "1500"}) == 1.5
    assert retry_after({"retry-after": "2"}) == 2
    for odd in ("soon", "-1", "nan", "inf", "", "Mon, 01 Jan 2001 00:00:00 GMT"):
        assert retry_after({"retry-after": odd}) == 0


@pytest.mark.parametrize(
    ("fault", "message", "attempts"),
    [
        (error(400, "bad image"), "HTTP 400: bad image", 1),
        (completion("", "content_filter"), "content filter", 1),
        (completion(None), "the reply has no text", 1),
        (error(500), r"HTTP 500: no \(tried 3 times\)", 3),
        (STALL, "no reply within the 5 s of model.timeout", 1),
    ],
)
def test_a_question_that_fails_is_named_and_is_no_wrong_answer(
    lab, server, truth, fault, message, attempts
):
    right, bad = server.respond, lab.rows()[-1]["id"]
    server.respond = lambda asked: fault if truth(asked)["id"] == bad else right(asked)
    with pytest.raises(InputError, match=f"question {bad} with: .*{message}.* 15 of 16 are kept"):
        lab.compute(
            *["model.retries=0", "model.timeout=5"] if fault == STALL else ["model.retries=2"]
        )
    assert sum(truth(asked)["id"] == bad for asked in server.asked) == attempts
    assert not lab.plan().is_finished(lab.plan().entries[0])
    server.respond = right
    server.answered = [asked for asked in server.answered if truth(asked)["id"] != bad]
    assert_finishes(lab, server)


@pytest.mark.parametrize(
    ("fault", "message", "attempts"),
    [
        (error(401), "the key is missing or wrong", 1),
        (error(404, "no such model"), "no such model; check model.name", 1),
        (error(429, "pay up", "insufficient_quota"), "HTTP 429: pay up", 1),
        (error(429, retry_after=7200), "asks for a wait of 120 minutes", 1),
        (error(503), r"HTTP 503: no \(tried 7 times\)", 7),
        (error(400, "unknown field"), "and 3 more, the first with: HTTP 400: unknown field", 8),
    ],
)
def test_a_server_that_stops_answering_is_left_alone_and_the_next_run_resumes(
    lab, server, fault, message, attempts
):
    right = server.respond
    server.respond = lambda asked: right(asked) if asked.number < 3 else fault
    with pytest.raises(InputError, match=f"{message}.* 3 of .* are kept"):
        lab.compute("model.concurrency=1")
    assert len(server.asked) == 3 + attempts
    server.respond = right
    assert_finishes(lab, server)


def test_an_address_where_nothing_listens_is_given_up_soon(lab, server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=r"cannot connect: Connection refused \(tried 3 "):
            lab.compute(f"model.url=http://127.0.0.1:{closed.getsockname()[1]}/v1")


def test_an_interrupt_says_that_it_waits_for_replies_and_not_for_checkpoints(lab, server):
    plan, said = lab.plan(), []
    asking = {stage.checkpoint_key for stage in plan.state.requested.values() if stage.server}
    with (
        patch("vqalab.store.leases.held_claims", side_effect=[asking, set()]),
        patch("vqalab.cluster.stopping.ask_to_stop"),
        pytest.raises(KeyboardInterrupt),
        stopping_gently(plan.state, said.append),
    ):
        signal.raise_signal(signal.SIGINT)
    assert len(said) == 1 and said[0].startswith("Waiting for the API's replies")


def test_a_stopped_run_keeps_the_replies_that_were_under_way(lab, server, monkeypatch):
    right, is_stopping = server.respond, threading.Event()

    def report(_, line):
        if len(server.asked) >= 2:
            is_stopping.set()
        return is_stopping.is_set()

    server.respond = lambda asked: (is_stopping.wait(60), right(asked))[1]
    with monkeypatch.context() as patch, pytest.raises(StoppedError):
        patch.setattr(ProgressReporter, "report", report)
        lab.compute("model.concurrency=2")
    assert len(server.answered) == 2
    assert_finishes(lab, server)


def test_the_key_reaches_the_server_but_no_file_message_or_redirect(lab, server, monkeypatch):
    lab.add("model.key_variable: MADE_UP_KEY")
    with pytest.raises(InputError, match="MADE_UP_KEY is not set"):
        lab.compute()
    monkeypatch.setenv("MADE_UP_KEY", f"{KEY}\n")
    with standing_in(server.respond) as other:
        faults = [error(status, f"You sent {KEY}") for status in (400, 401, 403, 500)]
        faults.append(error(307, location=f"{other.url}/chat/completions"))
        for fault in faults:
            server.respond = lambda _, fault=fault: fault
            with pytest.raises(InputError, match=f"HTTP {fault[0]}") as raised:
                lab.compute("model.retries=0")
            assert KEY not in str(raised.value)
        assert not other.asked
    server.respond = lambda asked: completion(asked.headers["Authorization"])
    lab.keep()
    assert {asked.headers["Authorization"] for asked in server.asked} == {f"Bearer {KEY}"}
    files = (file for file in lab.workspace.rglob("*") if file.is_file())
    assert not [file for file in files if KEY[-16:].encode() in file.read_bytes()]


def test_a_proxy_is_used_as_the_environment_says_but_never_for_loopback(monkeypatch):
    monkeypatch.setenv("http_proxy", "proxy.invalid:3128")
    monkeypatch.setenv("no_proxy", "lab.invalid")
    assert _proxy_for("http://hosted.invalid/v1") == "http://proxy.invalid:3128"
    assert _proxy_for("http://lab.invalid:8000/v1") is _proxy_for("http://127.0.0.1:80/v1") is None


def test_on_ray_the_bound_holds_across_rows_and_a_failed_row_spoils_no_other(
    ray_running, lab, server
):
    lab.add("model.concurrency: 2\ngrid: {model.name: [a, b, absent]}")
    right = server.respond

    def respond(asked):
        server.is_closing.wait(0.1)
        return error(404, "no such model") if asked.body["model"] == "absent" else right(asked)

    server.respond = respond
    results = lab.run()
    assert list(accuracies(results).values()) == [100, 100] and server.most_running <= 2
    (failure,) = results.failures
    assert "no such model" in str(failure) and "traceback" not in str(failure)
    assert list(times_answered(server).values()) == [2] * QUESTIONS
