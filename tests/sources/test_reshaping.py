"""Tools are reshaped in the config, and contracts reach nested fields."""

import json
import re

import pytest
from pydantic import BaseModel, Field
from support import approval_request, approve, call_and_confirm, config_for, results, statuses
from support.processes import OLDER_MCP

from mapae import ConfigError, Context, Runtime, User, tool
from mapae.sources.python.functions import as_tool
from mapae.testing import ScriptedModel, call
from mapae.tools import Tool


class Header(BaseModel):
    chnl_cd: str = Field(max_length=3)
    oprt_id: str
    guid: str = Field(pattern="^[0-9A-F]{32}$")


class Line(BaseModel):
    item_cd: str


class Body(BaseModel):
    opp_acno: str
    trns_amt: int
    memo: str = ""
    fee_yn: str = "N"
    lines: list[Line] = []


class Made(BaseModel):
    trns_no: str
    host: str


class Reply(BaseModel):
    code: str = Field(serialization_alias="rsp_cd")
    dataBody: Made


class Core:
    def __init__(self):
        self.sent = []

    @tool(risk="critical", audit=["dataBody.trns_amt"])
    async def CBS0200U(self, dataHeader: Header, dataBody: Body) -> Reply:
        """이체"""
        self.sent.append((dataHeader.model_dump(), dataBody.model_dump(exclude_unset=True)))
        return Reply(code="0000", dataBody=Made(trns_no="T-1", host="ap-7"))


NESTED = {
    "bind": {"dataHeader.oprt_id": "user.id"},
    "idempotency": {"argument": "dataHeader.guid"},
    "same_if": ["dataBody.opp_acno"],
    "card": "Send {dataBody.trns_amt:,} by {dataHeader.chnl_cd}",
}


def reshaped(channel=100):
    parameters = {
        "dataBody.opp_acno": {"name": "to_account"},
        "dataBody.trns_amt": {"name": "amount", "description": "In won."},
        "dataHeader.chnl_cd": {"value": channel},
        "dataBody": {"hide": True},
    }
    contract = NESTED | {
        "name": "transfer",
        "description": "Send money.",
        "parameters": parameters,
        "result": ["dataBody.trns_no"],
        "outcome": {"ok": "result.rsp_cd == '0000'"},
        "audit": ["amount", "dataHeader.chnl_cd"],
    }
    return {"CBS0200U": contract}


TRANSFER = [call("transfer", to_account="A-7", amount=5000), "Sent."]


async def test_the_model_sees_the_new_shape_and_people_see_what_is_sent(open_runtime):
    core = Core()
    runtime = await open_runtime(TRANSFER, core.CBS0200U, tools=reshaped())
    spec = runtime.sources.tools["transfer"].spec
    assert (spec.description, spec.parameters["required"]) == (
        "Send money.",
        ["to_account", "amount"],
    )
    assert not re.search("data|chnl|guid|memo", json.dumps(spec.parameters))
    waiting = await runtime.run("Send 5000 to A-7.")
    done = await approve(runtime, waiting, "lee", "park")
    [intent] = [e for e in await runtime.events(done.run, everything=True) if e.type == "intent"]
    header = {"chnl_cd": "100", "oprt_id": "kim", "guid": intent.key}
    body = {"opp_acno": "A-7", "trns_amt": 5000}
    assert core.sent == [(header, body)]
    card = approval_request(waiting).card
    assert card.summary == "Send 5,000 by 100"
    assert card.sent == intent.sent
    assert card.sent.arguments == {"dataHeader": header, "dataBody": body}
    assert intent.source_tool == "CBS0200U"
    assert (intent.audited["amount"], intent.audited["dataHeader.chnl_cd"]) == (5000, "100")
    assert [(r.status, r.result) for r in results(done)] == [
        ("ok", {"dataBody": {"trns_no": "T-1"}})
    ]


async def test_a_changed_constant_voids_the_votes(open_runtime, storage):
    core = Core()
    config, models = config_for(storage, tools=reshaped()), {"default": ScriptedModel(TRANSFER)}
    async with Runtime.open(config, tools=[core.CBS0200U], models=models) as first:
        waiting = await approve(first, await first.run("Send 5000 to A-7."), "lee")
    second = await open_runtime(TRANSFER, core.CBS0200U, tools=reshaped("ATM"))
    again = await approve(second, waiting, "park")
    assert approval_request(again).card.summary == "Send 5,000 by ATM"
    assert not core.sent


async def test_contracts_reach_nested_fields_of_a_tool_that_keeps_its_shape(open_runtime):
    core = Core()
    runtime = await open_runtime([], core.CBS0200U, tools={"CBS0200U": NESTED | {"risk": "write"}})

    async def send(amount, **header):
        body = {"opp_acno": "A-7", "trns_amt": amount}
        arguments = {"dataHeader": {"chnl_cd": "AI", **header}, "dataBody": body}
        return await call_and_confirm(runtime, "CBS0200U", arguments)

    assert statuses(await send(1, oprt_id="lee")) == ["invalid"]
    done = await send(5000)
    [intent] = [e for e in await runtime.events(done.run, everything=True) if e.type == "intent"]
    assert intent.audited["dataBody.trns_amt"] == 5000
    assert [header["oprt_id"] for header, _ in core.sent] == ["kim"]
    card = approval_request(await send(6000)).card
    assert (card.summary, len(card.earlier)) == ("Send 6,000 by AI", 1)


def echo(schema):
    async def execute(arguments, context):
        return arguments

    return Tool("echo", "Echo.", {"type": "object"} | schema, execute)


TEXT = {"type": "string"}
PAIR = {"type": "object", "properties": {"a": TEXT, "b": TEXT}}
LIFT = {"in.a": {"name": "x"}}


@pytest.mark.parametrize(
    ("field", "parameters", "given", "expected"),
    [
        (PAIR, LIFT, {"x": "1", "in": {"b": "2"}}, {"in": {"a": "1", "b": "2"}}),
        (PAIR, LIFT, {}, {}),
        ({"anyOf": [PAIR, {"type": "null"}]}, LIFT, {"x": "1"}, {"in": {"a": "1"}}),
        ({"allOf": [PAIR, {"required": ["a"]}]}, {"in.b": {"value": 7}} | LIFT, {}, "x: required"),
        (PAIR | {"dependentRequired": {"a": ["b"]}}, LIFT, {"x": "1"}, "dependentRequired"),
        (PAIR | {"additionalProperties": True}, LIFT, {"in": {"a": "1"}}, "in.a: no such field"),
        ({"type": "object"}, LIFT, {"in": {"a": "1"}}, "in: must satisfy not"),
        ({"type": "object"}, LIFT, {"x": 1, "in": {"c": 2}}, {"in": {"a": 1, "c": 2}}),
        (PAIR | {"default": {"a": "9"}}, LIFT, {}, {"in": {"a": "9"}}),
        (PAIR, {"in": {"value": {"b": "2"}}} | LIFT, {"x": "1"}, {"in": {"a": "1", "b": "2"}}),
        (
            {"properties": {"a": TEXT, "b": {"$ref": "#/properties/in/properties/a"}}},
            LIFT,
            {"in": {"b": 2}},
            "in.b: must be string",
        ),
        ({"properties": {"a.b": TEXT}}, {"in.a.b": {"name": "x"}}, {"x": ""}, {"in": {"a.b": ""}}),
    ],
)
async def test_schema_forms(open_runtime, field, parameters, given, expected):
    tools = {"echo": {"risk": "read", "parameters": parameters}}
    runtime = await open_runtime([], echo({"properties": {"in": field}}), tools=tools)
    [result] = results(await call_and_confirm(runtime, "echo", given))
    assert expected in result.result if isinstance(expected, str) else result.result == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ({"rows": [{"a": 1, "b": 2}, {"b": 3}], "c": 4}, {"rows": [{"a": 1}, {}]}),
        ('{"rows": [{"a": 1, "b": 2}]}', {"rows": [{"a": 1}]}),
        ("b=2", "The tool replied, but with none of the fields that may be shown."),
    ],
)
async def test_the_model_reads_only_the_listed_fields(open_runtime, reply, expected):
    @tool(risk="read", result=["rows.a"])
    def look() -> object:
        return reply

    [result] = results(await call_and_confirm(await open_runtime([], look), "look", {}))
    assert result.result == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("parameters: {dataBody.trns_amnt: {name: a}}", "no field 'trns_amnt'.*'trns_amt'"),
        ("parameters: {dataBody.memo.x: {name: a}}", "dataBody.memo is string"),
        ("parameters: {dataBody.lines.item_cd: {name: a}}", "dataBody.lines is a list"),
        ("parameters: {dataBody.memo: {name: dataHeader}}", "two parameters are named"),
        ("parameters: {dataBody.trns_amt: {hide: true}}", "give it a `value`"),
        ("parameters: {dataHeader.chnl_cd: {value: MOBILE}}", "maxLength: 3"),
        ("parameters: {dataBody.memo: {name: a, value: b}}", "or a `value`"),
        ("bind: {dataHeader.oper_id: user.id}", "no field 'oper_id'"),
        ("idempotency: {argument: dataHeader.chnl_cd}", "neither a UUID nor"),
        ("same_if: [dataBody.lines.item]", "no parameter 'dataBody.lines.item'"),
        ("audit: [dataBody.amount]", "no parameter 'dataBody.amount'"),
        ("card: '{dataBody.amount}'", "no parameter 'dataBody.amount'"),
        ("result: [rsp_cd, dataBody.trns_nr]", "no result field 'dataBody.trns_nr'"),
        ("precheck: {tool: CBS0200U}", "has been renamed; write transfer"),
    ],
)
async def test_a_wrong_path_stops_start_up_at_its_line(open_catalog, line, message):
    text = f"tools:\n  CBS0200U:\n    name: transfer\n    {line}\n"
    with pytest.raises(ConfigError, match=f"line 5: tools.CBS0200U.*{message}"):
        await open_catalog(text, extra=[as_tool(Core().CBS0200U)])


async def test_a_constant_from_the_environment_is_sent_but_not_shown(open_catalog, monkeypatch):
    monkeypatch.setenv("CODE", "7")
    schema = {"properties": {"code": {"type": "integer"}}}
    text = 'tools: {echo: {parameters: {code: {value: "${CODE}"}}}}'
    tool = (await open_catalog(text, extra=[echo(schema)])).tools["echo"]
    assert await tool.execute({}, Context(User(id="kim"))) == {"code": 7}
    assert tool.original.shown_constants == {("code",): "[from the environment]"}


async def test_an_object_in_same_if_covers_the_fields_lifted_from_it(open_catalog):
    text = "tools: {echo: {parameters: {in.a: {name: x}}, same_if: [in]}}"
    catalog = await open_catalog(text, extra=[echo({"properties": {"in": PAIR}})])
    assert catalog.tools["echo"].contract.same_if == ["in", "x"]


async def test_an_mcp_tool_with_a_prefix_is_renamed(open_catalog):
    sources = {"bank": {"mcp": {"command": OLDER_MCP}, "prefix": "b_", "only": ["a_b"]}}
    catalog = await open_catalog(f"sources: {json.dumps(sources)}\ntools: {{b_a_b: {{name: dot}}}}")
    assert "b_a_b" not in catalog.tools
    assert (await catalog.tools["dot"].execute({}, Context(User(id="kim")))).value == "a.b"
