"""A model server that never ends its reply, or never begins it."""

import json
import time
from contextlib import suppress

import pytest
from support.stub_server import HANG_UP, Reply, StubServer

from mapae.messages import user
from mapae.models import completion
from mapae.models.base import ModelError, Request
from mapae.testing import ScriptedServer

ASK = [user("Hello")]
PING = ": ping\n\n"


def event(finish_reason=None, **delta):
    return (
        f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': finish_reason}]})}\n\n"
    )


ANSWER = event("stop", content="Hi")


def endless(first, repeated, status=200):
    """Return a server that sends `first`, and then `repeated` until the client disconnects."""

    def reply(request):
        if request.path != "/v1/chat/completions":
            return Reply(404)
        with suppress(OSError):
            request.connection.sendall(f"HTTP/1.0 {status} X\r\n\r\n{first}".encode())
            while True:
                request.connection.sendall(repeated.encode())
                time.sleep(0.001)
        return HANG_UP

    return StubServer(reply)


@pytest.mark.parametrize(
    ("first", "repeated", "cut_off"),
    [
        (ANSWER + "data: [DONE]\n\n", PING, False),
        (ANSWER + "data: [DONE]\n\n", event(content="!"), False),
        (ANSWER, PING, False),
        (ANSWER, event(), False),
        (ANSWER + event(reasoning="again " * 1000), event(reasoning="again"), True),
    ],
    ids=["pings after done", "text after done", "pings", "empty events", "reasoning"],
)
async def test_a_finished_reply_ends(connect, monkeypatch, first, repeated, cut_off):
    monkeypatch.setattr(completion, "_SECONDS_AFTER_FINISH", 60 if cut_off else 0.05)
    with endless(first, repeated) as server:
        reply = await connect(server.url).complete(Request(ASK, token_budget=100), print)
    assert (reply.message.content, reply.cut_off) == ("Hi", cut_off)


async def test_only_the_start_of_an_error_is_read(connect):
    with endless("", "x" * 9000, 400) as server, pytest.raises(ModelError, match=r"400.*xxx"):
        await connect(server.url).complete(Request(ASK), print)


@pytest.mark.parametrize(("seconds_left", "timeout"), [(0.4, 300), (600, 0.2)])
async def test_a_silent_model_leaves_time_for_its_fallback(connect, seconds_left, timeout):
    with endless("", PING + event()) as main, ScriptedServer(["Hi"]) as spare:
        others = {"spare": {"url": spare.url, "name": "s"}}
        model = connect(main.url, others, fallback="spare", timeout=timeout)
        reply = await model.complete(Request(ASK, seconds_left=seconds_left), print)
    assert (reply.model, reply.message.content) == ("s", "Hi")
