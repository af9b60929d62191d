import pytest

from mapae import tool
from mapae.errors import ConfigError, UsageError
from mapae.sources.python.functions import as_tool

SHOP = "sources:\n  shop: {python: tools.py}\n"
TOOLS = '''
from __future__ import annotations
from pydantic import BaseModel
from mapae import tool

class Reason(BaseModel):
    text: str

@tool(risk="read")
def get_order(order_id: str):
    """Look up one order."""
    return {"id": order_id}

@tool(risk="critical", roles=["support"],
      precheck={"tool": "get_order", "args": {"order_id": "args.order_id"}})
def refund(order_id: str, amount: int, reason: Reason | None = None): ...

give_back = refund

def helper(): ...
'''


@pytest.fixture(autouse=True)
def tools_file(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    return tmp_path / "tools.py"


@tool(risk="read")
def search_knowledge(query: str): ...


@tool(risk="write")
def remember(fact: str): ...


async def test_without_agents_the_default_has_the_sources_and_the_common_builtins(open_catalog):
    catalog = await open_catalog(SHOP, builtins=[as_tool(search_knowledge), as_tool(remember)])
    assert {name: t.source for name, t in catalog.for_agent("default").items()} == {
        "get_order": "shop",
        "refund": "shop",
        "get_current_time": "builtin",
        "calculate": "builtin",
        "search_knowledge": "builtin",
    }
    assert "remember" in catalog.tools
    with pytest.raises(UsageError, match="Did you mean 'default'"):
        catalog.for_agent("defualt")


async def test_an_agent_has_only_what_it_lists(open_catalog):
    agents = "agents:\n  a: {tools: [calculate], sources: [python]}\n  b: {sources: [shop]}\n  c:\n"
    catalog = await open_catalog(SHOP + agents, extra=[as_tool(remember)])
    assert [list(catalog.for_agent(name)) for name in "abc"] == [
        ["calculate", "remember"],
        ["get_order", "refund"],
        [],
    ]


async def test_the_config_overrides_only_what_it_states(open_catalog):
    refund = (await open_catalog(SHOP + "tools:\n  refund: {roles: [boss]}\n")).tools["refund"]
    assert (refund.risk, refund.contract.roles) == ("critical", ["boss"])


async def test_prefix_and_only_resolve_a_clash(open_catalog, call):
    more = "  b: {python: tools.py, prefix: b_}\n  c: {python: tools.py, prefix: c_, only: [%s]}\n"
    catalog = await open_catalog(SHOP + more % "get_order")
    assert catalog.tools["b_refund"].contract.precheck.tool == "b_get_order"
    assert "c_refund" not in catalog.tools
    assert await call(catalog.tools["c_get_order"], order_id="O-1") == {"id": "O-1"}


async def test_a_tool_replaces_the_builtin_of_its_name_and_not_its_trust(open_catalog, call):
    catalog = await open_catalog(extra=[as_tool(tool(name="calculate")(lambda: "mine"))])
    calculate = catalog.for_agent("default")["calculate"]
    assert (await call(calculate), calculate.contract.trusted) == ("mine", False)


async def test_an_executor_is_replaced_and_the_contract_stays(open_catalog, call):
    async def fake(arguments, context):
        return "faked"

    catalog = await open_catalog(SHOP, executors={"refund": fake})
    await catalog.refresh()
    refund = catalog.tools["refund"]
    assert (await call(refund), refund.risk) == ("faked", "critical")
    with pytest.raises(ConfigError, match="Did you mean 'refund'"):
        await open_catalog(SHOP, executors={"refnd": fake})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  b: {python: tools.py}", "sources.b: the source 'shop' also has a tool 'get_order'"),
        ("  b: {python: tools.py, only: [refnd]}", "Did you mean 'refund'?"),
        ("  b: {python: none.py}", "none.py: No such file"),
        ("tools: {refnd: {}}", "there is no tool 'refnd'. Did you mean 'refund'?"),
        ("agents: {default: {tools: [calculator]}}", "Did you mean 'calculate'?"),
        ("agents: {default: {tools: [file_read]}}", "off until `builtins.file_read` is set"),
        ("agents: {default: {sources: [shp]}}", "there is no source 'shp'. Did you mean 'shop'?"),
        ("tools: {refund: {precheck: {tool: get_ordr}}}", "Did you mean 'get_order'?"),
        ("tools: {refund: {reconcile: {tool: refund, done: found}}}", "must have `risk: read`"),
        ("tools: {refund: {precheck: {tool: get_order}}}", "get_order needs 'order_id'"),
        ("tools: {refund: {precheck: {tool: get_order, args: {id: x}}}}", "no parameter 'id'"),
        ("tools: {refund: {fallback: [get_order]}}", "only a `read` tool can have a fallback"),
        ("tools: {get_order: {fallback: [refund]}}", "but it is `critical`"),
        ("tools: {refund: {bind: {order: user.id}}}", "Did you mean 'order_id'?"),
        ("tools: {refund: {bind: {order_id: kim}}}", "expected user.id"),
        ("tools: {refund: {same_if: [order]}}", "refund has no parameter 'order'"),
        ("tools: {refund: {audit: [amout]}}", "Did you mean 'amount'?"),
        ("tools: {refund: {card: 'Pay {amout:,}'}}", "Did you mean 'amount'?"),
        ("tools: {refund: {card: 'Pay {amount.__class__}'}}", "no parameter 'amount.__class__'"),
        ("tools: {refund: {card: 'Pay {amount'}}", "a brace is unpaired"),
        ("tools: {refund: {idempotency: {argument: key}}}", "no parameter 'key'"),
        ("tools: {refund: {idempotency: {header: Key}}}", "refund never sees the key"),
        ("tools: {refund: {idempotency: true}}", "refund never sees the key"),
    ],
)
async def test_a_wrong_reference_stops_the_start(open_catalog, text, expected):
    with pytest.raises(ConfigError, match=r"^mapae\.yaml, line 4: ") as caught:
        await open_catalog(SHOP + text)
    assert expected in str(caught.value)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("\nimport no_such", "at its line 2: ModuleNotFoundError: No module named 'no_such'."),
        ("\n\ndef f(:", "at its line 3: SyntaxError: invalid syntax."),
        ("def f():\n    1 / 0\nf()", "at its line 2: ZeroDivisionError: division by zero."),
        ("raise SystemExit", "at its line 1: SystemExit."),
        ("from mapae import tool\n@tool(rsk='read')\ndef f(): ...", "2: @tool has no key 'rsk'."),
        ("from mapae import tool\n@tool\ndef f(x): ...", "its parameter x has no type."),
        ("def f(): ...", "tools.py has no function marked with @tool."),
    ],
)
async def test_a_broken_tools_file_gives_one_sentence(open_catalog, tools_file, code, expected):
    tools_file.write_text(code)
    with pytest.raises(ConfigError, match=r"^mapae\.yaml, line 3: [^\n]*$") as caught:
        await open_catalog(SHOP)
    assert expected in str(caught.value)


async def test_a_notepad_tools_file_imports_its_neighbour(open_catalog, tools_file, call):
    tools_file.with_name("neighbour_of_tools.py").write_text("NAME = 'near'")
    code = "import mapae, neighbour_of_tools as n\r\n@mapae.tool\r\ndef f(): return n.NAME + '옆'"
    tools_file.write_bytes(code.encode("utf-8-sig"))
    assert await call((await open_catalog(SHOP)).tools["f"]) == "near옆"
