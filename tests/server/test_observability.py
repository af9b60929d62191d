"""What the server tells other systems: facts, and nobody's text."""

import asyncio
import hmac
import json
import logging
import re
from base64 import b64encode

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families
from support import approve, config_for, in_turn, until

from mapae import Runtime, http
from mapae.errors import UsageError
from mapae.messages import Usage, assistant
from mapae.models.base import Reply
from mapae.server.observability import JsonLogFormatter
from mapae.server.process.temporal_worker import serve_metrics
from mapae.testing import ScriptedModel, call
from mapae.tools import NoReply

TEXT = "whispered"
ANSWER = Reply(assistant(f"{TEXT}."), Usage(cost=1.5, model_calls=1), "scripted")
SCRIPT = in_turn(call(f"{TEXT}_tool"), call("refund", order_id=TEXT, amount=39000), ANSWER)
REQUEST = f"Refund 39,000 on {TEXT}"


async def test_metrics_and_the_log(serve, shop, caplog):
    caplog.set_level(logging.INFO, "mapae")
    served = await serve(SCRIPT, *shop.tools)
    kim = await served.client("kim")
    run = (await served.ask(kim, REQUEST))[0]["run"]
    await approve(served.runtime, await served.runtime.outcome(run), "lee", "park")
    await served.ask(kim, REQUEST)
    for path in (f"/v1/runs/{TEXT}", f"/{TEXT}", f"/sign-in/link?code={TEXT}"):
        await kim.get(path)

    await served.runtime.audit.seal()
    text = (await kim.get("/metrics")).text
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    values = {(s.name, *(s.labels[name] for name in sorted(s.labels))): s.value for s in samples}
    assert values["mapae_runs_total", "default", "answered"] == 1
    assert values["mapae_tool_calls_total", "ok", "refund"] == 1
    assert values["mapae_votes_total", "approve"] == 2
    assert values["mapae_open_runs", "approval"] == 1
    assert values["mapae_cost_total", "scripted"] == 1.5
    assert values["mapae_config_info", served.runtime.policy.version] == 1
    assert 0 < values["mapae_oldest_approval_age_seconds",] < 600
    assert 0 < values["mapae_last_seal_age_seconds",] < 600
    assert values["mapae_unsealed_runs",] == 0
    assert values["mapae_http_requests_total", "/v1/runs/{run}", "404"] == 1

    log = [json.loads(JsonLogFormatter().format(record)) for record in caplog.records]
    assert any(line["message"] == "answer" and line["run"] == run for line in log)
    assert any(line.get("route") == "/v1/agent/chat" and line["user"] == "kim" for line in log)
    assert TEXT not in text + str(log)


async def test_a_fault_is_logged_without_its_text_and_readiness_follows_the_journal(
    serve, caplog, monkeypatch
):
    served = await serve([])
    monkeypatch.setattr(served.runtime, "runs", lambda **_: int(TEXT))
    failed = await (await served.client("kim")).get("/v1/runs")
    [line] = [JsonLogFormatter().format(record) for record in caplog.records if record.exc_info]
    assert failed.status_code == 500 and "ValueError" in line and TEXT not in line + failed.text

    assert (await served.anyone().get("/readyz")).status_code == 200
    await served.runtime._journal.database.write(lambda c: c.exec_driver_sql("DROP TABLE settings"))
    assert (await served.anyone().get("/readyz")).status_code == 503
    assert (await served.anyone().get("/healthz")).status_code == 200


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_a_library_logs_no_part_of_a_bad_request(serve, caplog):
    kim = await (await serve([])).client("kim")
    request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": TEXT}
    await kim.post("/a2a", json=request, headers={"A2A-Version": "1.0"})
    log = "".join(map(JsonLogFormatter().format, caplog.records))
    assert TEXT in caplog.text and "Request Error" in log and TEXT not in log


async def test_the_api_is_described_without_the_internet(serve):
    kim = await (await serve([])).browser("kim")
    page = (await kim.get("/docs")).text
    assets = re.findall(r'(?:src|href)="(?!data:)(.*?)"', page)
    assert assets and all(asset.startswith("/docs/") for asset in assets)
    assert {(await kim.get(asset)).status_code for asset in assets} == {200}
    described = (await kim.get("/openapi.json")).json()["paths"]
    assert described["/v1/calls/{call}/approve"]["post"]["security"] == [{"HTTPBearer": []}]


async def test_a_run_is_one_trace_although_two_processes_worked_on_it(storage, stub_server, shop):
    collector = stub_server()
    agents = {"default": {"delegates": ["desk"]}, "desk": {"tools": ["refund"]}}
    config = config_for(storage, telemetry={"otlp": f"{collector.url}/v1/traces"}, agents=agents)
    replies = [call("ask_desk", task=TEXT), call("refund", order_id=TEXT, amount=1), TEXT, TEXT]
    options = {"tools": shop.tools, "models": {"default": ScriptedModel(replies)}}
    async with Runtime.open(config, **options) as runtime:
        waiting = await runtime.run(f"{TEXT}, 1 won")
    async with Runtime.open(config, **options) as runtime:
        await approve(runtime, waiting, "lee", "park")

    batches = [request.body for request in collector.requests]
    sent = [ExportTraceServiceRequest.FromString(batch).resource_spans[0] for batch in batches]
    spans = [span for resource in sent for span in resource.scope_spans[0].spans]
    names = {span.span_id: span.name for span in spans}
    assert len({span.trace_id for span in spans}) == 1 and len(names) == len(spans)
    assert {(span.name, names.get(span.parent_span_id)) for span in spans} == {
        ("invoke_agent default", None),
        ("chat scripted", "invoke_agent default"),
        ("execute_tool ask_desk", "invoke_agent default"),
        ("invoke_agent desk", "invoke_agent default"),
        ("chat scripted", "invoke_agent desk"),
        ("execute_tool refund", "invoke_agent desk"),
    }
    assert "gen_ai.usage.input_tokens" in [attribute.key for attribute in spans[0].attributes]
    assert TEXT.encode() not in b"".join(batches)


async def test_the_webhook_is_signed_retried_and_told_by_one_server(
    serve, open_runtime, shop, hook
):
    settings, received = hook
    runtime = await open_runtime(SCRIPT, *shop.tools)
    waiting = await runtime.run(REQUEST)  # while no server is up
    for _ in range(2):
        await serve(SCRIPT, *shop.tools, server=settings)
    await until(lambda: len(received) == 3)
    shop.faults.append(NoReply("lost"))
    await approve(runtime, waiting, "lee", "park")
    await until(lambda: len(received) >= 4)
    await serve(SCRIPT, *shop.tools, server=settings)
    await asyncio.sleep(0.3)

    notices = [json.loads(request.body) for request in received]
    assert [n["type"] for n in notices] == ["approval_needed"] * 3 + ["outcome_unknown"]
    assert len({request.headers["webhook-id"] for request in received}) == 2
    assert (notices[0]["call"], notices[0]["needs"]) == (waiting.waiting[0].call, 2)
    assert notices[0]["audited"]["amount"] == 39000 and TEXT not in str(notices)
    for request in received:
        headers = request.headers
        text = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + request.body
        expected = b64encode(
            hmac.digest(settings["webhook"]["secret"].encode(), text, "sha256")
        ).decode()
        assert headers["webhook-signature"] == f"v1,{expected}"


async def test_a_workers_metrics_have_a_port_of_their_own(open_runtime, shop):
    runtime = await open_runtime(SCRIPT, *shop.tools)
    async with (
        serve_metrics(runtime, "127.0.0.1", 0) as port,
        http.client(runtime.config) as client,
    ):
        await runtime.run(REQUEST)
        text = (await client.get(f"http://127.0.0.1:{port}/metrics")).text
        with pytest.raises(UsageError, match="Cannot listen"):
            await serve_metrics(runtime, "127.0.0.1", port).__aenter__()
    assert 'mapae_open_runs{state="approval"} 1' in text and "mapae_model_seconds_count" in text
