import pytest
from support.stub_server import Reply, StubServer

from mapae.errors import ConfigError
from mapae.tools import NoReply, ToolError, Unreachable


@pytest.fixture
def search(open_catalog, call):
    async def search(provider, url, query):
        settings = f"{{provider: {provider}, url: '{url}', api_key: k-1, results: 2}}"
        catalog = await open_catalog(f"builtins: {{web_search: {settings}}}")
        return await call(catalog.tools["web_search"], query=query)

    return search


async def test_it_is_off_unless_configured(open_catalog):
    with pytest.raises(ConfigError, match="web_search is off"):
        await open_catalog("agents: {default: {tools: [web_search]}}")


async def test_serper(search):
    organic = [{"title": "t", "link": "u", "snippet": "s"}] * 3
    with StubServer(lambda _: {"answerBox": {"answer": "42"}, "organic": organic}) as server:
        found = await search("serper", server.url, "주가")
    assert found == [
        {"title": "", "url": "", "text": "42"},
        {"title": "t", "url": "u", "text": "s"},
    ]
    assert (server.requests[0].path, server.requests[0].headers["X-API-KEY"]) == ("/search", "k-1")
    assert server.requests[0].json == {"q": "주가"}


async def test_searxng_takes_the_query_as_text(search):
    results = [{"title": "t", "url": "u", "content": "c"}]
    with StubServer(lambda _: {"results": results}) as server:
        found = await search("searxng", server.url, "!!g 주가&format=csv")
    assert found == [{"title": "t", "url": "u", "text": "c"}]
    query = dict(server.requests[0].query)
    assert (query["q"], query["format"]) == ("g 주가&format=csv", "json")


@pytest.mark.parametrize(
    ("reply", "fault", "why"),
    [
        ((403, ""), ToolError, "search.formats"),
        ((503, ""), NoReply, "503"),
        ((200, "<html>"), ToolError, "did not answer with results"),
        ((200, {"unresponsive_engines": [["a", "timeout"]]}), Unreachable, "did not answer"),
    ],
)
async def test_a_failure_is_never_an_empty_list(search, reply, fault, why):
    with StubServer(lambda _: Reply(*reply)) as server, pytest.raises(fault, match=why):
        await search("searxng", server.url, "x")
