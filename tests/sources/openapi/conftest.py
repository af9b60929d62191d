import json

import pytest
from support.stub_server import StubServer


@pytest.fixture
def service():
    with StubServer() as server:
        yield server


@pytest.fixture
def api(open_runtime, service, tmp_path, monkeypatch):
    """`await api(document)` returns a runtime with that source and a `try_call` method."""
    monkeypatch.setattr("mapae.gate.execution.attempt.READ_RETRY_DELAYS", (0, 0))

    async def api(document, tools=None, network=None, **source):
        file = tmp_path / ("api.yaml" if isinstance(document, str) else "api.json")
        text = (
            document if isinstance(document, str) else json.dumps({"openapi": "3.0.3"} | document)
        )
        file.write_text(text, "utf-8")
        source = {"openapi": str(file), "url": service.url} | source
        runtime = await open_runtime(
            [], sources={"core": source}, tools=tools or {}, network=network or {}
        )

        async def call(tool, user="kim", **arguments):
            """Calls the tool and confirms if asked. Returns the result, or else the wait."""
            outcome = await runtime.wait((await runtime.call(tool, arguments, user=user)).run)
            if outcome.waiting and outcome.waiting[0].reason == "approval":
                await runtime.approve(outcome.waiting[0].call, user)
                outcome = await runtime.wait(outcome.run)
            return [*outcome.waiting, *(e for e in outcome.events if e.type == "tool_result")][-1]

        runtime.try_call = call
        return runtime

    return api
