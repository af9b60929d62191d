"""One Mapae calls another, which keeps the real values."""

import re

import pytest
from support import statuses

from mapae import tool
from mapae.testing import call

ACCOUNT = "110-123-456789"


def accounts(request):
    return re.findall(r"\[ACCOUNT_\w+\]", request.messages[-1].content)


@pytest.mark.parametrize("protocol", ["mcp", "a2a"])
async def test_its_placeholders_work_with_it_alone(serve, open_runtime, protocol):
    asked = []

    @tool(risk="read")
    def look(message: str) -> str:
        """Look up."""
        asked.append(message)
        return ACCOUNT

    @tool(risk="read")
    def local(message: str) -> str:
        """Not the bank's."""
        asked.append(message)
        return "wrong"

    def banker(request):
        last = request.messages[-1]
        return last.content if last.role == "tool" else call("look", message=last.content)

    name = "look" if protocol == "mcp" else "bank"

    def caller(request):
        step = sum(message.role == "assistant" for message in request.messages)
        if step == 1:
            return [call(each, message=accounts(request)[0]) for each in (name, "local")]
        return "done" if step else call(name, message="find")

    bank = await serve(banker, look)
    where = {"mcp": {"url": f"{bank.url}/mcp"}} if protocol == "mcp" else {"a2a": bank.url}
    front = await open_runtime(
        caller,
        local,
        sources={"bank": where | {"token": await bank.token("kim")}},
        tools={name: {"risk": "read"}},
    )
    outcome = await front.run("Find the account, then look it up.")
    assert sorted(statuses(outcome)) == ["invalid", "ok", "ok"]
    assert asked == ["find", ACCOUNT]
    assert ACCOUNT not in repr(front.model.requests)
