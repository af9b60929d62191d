import httpx2
import pytest

from mapae.messages import user
from mapae.models.base import ModelError, Request
from mapae.testing import ScriptedModel, ScriptedServer, call


async def test_a_list_is_played_in_order_and_requests_are_copied():
    model = ScriptedModel([[call("a", name="x"), call("b")], "All done", KeyError("boom")])
    messages, shown = [user("1")], []
    first = await model.complete(Request(messages), shown.append)
    messages.append(first.message)
    await model.complete(Request(messages), shown.append)
    assert [(c.id, c.arguments) for c in first.message.calls] == [
        ("call_1", {"name": "x"}),
        ("call_2", {}),
    ]
    assert shown == ["All", " done"] and [len(r.messages) for r in model.requests] == [1, 2]
    with pytest.raises(KeyError):
        await model.complete(Request(messages), print)
    with pytest.raises(ModelError, match="no more replies"):
        await model.complete(Request(messages), print)


def test_the_server_answers_any_client_unstreamed():
    async def echo(request):
        return request.messages[-1].content.upper()

    with ScriptedServer(echo) as server, httpx2.Client(trust_env=False) as client:
        body = {"messages": [{"role": "user", "content": "hi"}]}
        reply = client.post(f"{server.url}/chat/completions", json=body).json()
    assert reply["choices"][0]["message"]["content"] == "HI" and server.requests == [body]
