"""Credentials, and what each kind of reply comes to."""

import time

import jwt
import pytest
from support.stub_server import Reply, StubServer

from mapae.errors import ConfigError
from mapae.journal.kv_store import EncryptedKV

HEADERS = [
    {"name": "X-Employee", "in": "header", "required": True},
    {"name": "key", "in": "query", "schema": {"type": "string"}},
]
API = {
    "paths": {
        "/orders/{id}": {"get": {"operationId": "read"}, "post": {"operationId": "change"}},
        "/mine": {"get": {"operationId": "mine", "parameters": HEADERS}},
    },
    "components": {"securitySchemes": {"k": {"type": "apiKey", "in": "query", "name": "key"}}},
}


@pytest.fixture
def issuer():
    def issue(request):
        claims = {"aud": request.form.get("audience"), "n": len(server.requests)}
        claims["sub"] = request.form.get("subject_token", "mapae")
        return {"access_token": jwt.encode(claims, "k" * 32), "expires_in": 300}

    with StubServer(issue) as server:
        server.oauth = {"token_url": server.url, "client_id": "mapae", "client_secret": "s"}
        server.oauth["audience"] = "core"
        yield server


def claims(request):
    return jwt.decode(request.headers["Authorization"][7:], options={"verify_signature": False})


async def test_headers_and_credentials_come_from_the_config(api, service):
    service.reply = lambda request: Reply(
        200, {"echo": request.target}, {"Set-Cookie": "session=kim"}
    )
    contracts = {
        "mine": {"bind": {"x-employee": "user.id"}},
        "change": {"idempotency": {"header": "Idempotency-Key"}},
    }
    runtime = await api(API, contracts, token="t0ken", api_key="secret-key", headers={"X-App": "a"})
    assert runtime.sources.tools["mine"].spec.parameters["properties"] == {}
    for forged in ("x-employee", "X-Employee", "key"):
        assert (await runtime.try_call("mine", **{forged: "lee"})).status == "invalid"
    assert (await runtime.try_call("mine")).result == {"echo": "/mine?key=[credential]"}
    await runtime.try_call("change", user="han", id="1")
    mine, change = service.requests
    assert mine.query == [("key", "secret-key")]
    sent = [mine.headers[name] for name in ("X-Employee", "Authorization", "X-App")]
    assert sent == ["kim", "Bearer t0ken", "a"]
    assert len(change.headers["Idempotency-Key"]) == 36
    assert "Cookie" not in change.headers


async def test_a_required_header_that_nobody_set_is_named(api, service):
    assert "needs the header X-Employee" in (await (await api(API)).try_call("mine")).result
    assert not service.requests


@pytest.mark.parametrize(
    ("status", "words", "reads", "of_change"),
    [
        (400, "It said: {", 1, "failed"),
        (401, "did not accept our credential", 1, "failed"),
        (403, "not permitted", 1, "failed"),
        (404, "No such record", 1, "failed"),
        (408, "timed out", 3, "unknown"),
        (409, "conflicts", 1, "unknown"),
        (429, "Wait 7 s", 3, "failed"),
        (503, "fault of its own", 3, "unknown"),
        (0, "was lost", 3, "unknown"),
    ],
)
async def test_failures_are_told_apart(api, service, status, words, reads, of_change):
    service.reply = lambda request: Reply(status, {"code": 1}, {"Retry-After": "7"})
    call = (await api(API)).try_call
    assert words in (await call("read", id="1")).result
    assert len(service.requests) == reads
    assert (await call("change", id="1")).status == of_change
    assert len(service.requests) == reads + 1


async def test_no_connection_is_definite_and_a_sign_in_page_is_no_success(api, service):
    with StubServer() as gone:
        pass
    assert (await (await api(API, url=gone.url)).try_call("change", id="1")).status == "failed"
    service.reply = lambda request: Reply(200, b"<html>Sign in", {"Content-Type": "text/html"})
    assert (await (await api(API)).try_call("change", id="2")).status == "unknown"


async def test_replies_of_other_kinds(api, service, monkeypatch):
    call = (await api(API)).try_call
    korean = Reply(200, '{"a":"한"}'.encode("euc-kr"), {"Content-Type": "text/json;charset=euc-kr"})
    pdf = Reply(200, b"%PDF", {"Content-Type": "application/pdf"})
    described = {"status": 200, "media_type": "application/pdf", "bytes": 4}
    for reply, result in [(korean, {"a": "한"}), (Reply(204), {"status": 204}), (pdf, described)]:
        service.reply = lambda request, reply=reply: reply
        assert (await call("read", id="1")).result == result
    monkeypatch.setattr("mapae.sources.openapi.client.MAX_BYTES", 3)
    assert (await call("read", id="1")).status == "failed"
    assert (await call("change", id="1")).status == "ok"


async def test_only_a_read_follows_a_redirect_and_only_on_its_host(api, service):
    with StubServer() as other:
        to = {"/orders/near": "/orders/1", "/orders/far": f"{other.url}/orders/1"}
        service.reply = lambda s: Reply(302, b"", {"Location": to[s.path]}) if s.path in to else [1]
        call = (await api(API)).try_call
        assert (await call("read", id="near")).result == [1]
        assert (await call("read", id="far")).status == "failed"
        assert (await call("change", id="near")).status == "unknown"
        assert (len(service.requests), other.requests) == (4, [])


async def test_the_operator_can_tell_a_wrong_audience_from_a_wrong_route(
    api, service, issuer, caplog
):
    call = (await api(API, oauth=issuer.oauth)).try_call
    challenge = {"WWW-Authenticate": 'Bearer error_description="The audience is invalid"'}
    service.reply = lambda request: Reply(401, b"", challenge)
    await call("read", id="private")
    assert "wrong audience. The token is for 'core'" in caplog.text
    service.reply = lambda request: Reply(404, {"detail": "Not Found"})
    assert "says nothing about the record" in (await call("read", id="private")).result
    assert "GET /orders/{id}: HTTP 404: wrong route" in caplog.text
    assert "private" not in caplog.text


async def test_a_client_token_is_kept_until_it_is_refused(api, service, issuer):
    call = (await api(API, oauth=issuer.oauth)).try_call
    await call("read", id="1")
    service.reply = lambda request: Reply(401) if claims(request)["n"] == 1 else ["fine"]
    assert (await call("read", id="1")).result == ["fine"]
    assert [claims(request)["n"] for request in service.requests] == [1, 1, 2]
    assert issuer.requests[0].form == {"grant_type": "client_credentials", "audience": "core"}
    assert issuer.requests[0].headers["Authorization"] == "Basic bWFwYWU6cw=="
    service.reply, issuer.reply = (lambda request: Reply(401)), (lambda request: Reply(503))
    assert (await call("change", id="1")).status == "failed"


@pytest.mark.usefixtures("loopback_only")
async def test_a_token_request_goes_through_the_configured_proxy(api, issuer):
    oauth = issuer.oauth | {"token_url": "http://sso.test/token", "basic": False}
    oauth |= {"client_secret": "a+b c&d=비밀", "scope": "read write"}
    runtime = await api(API, network={"proxy": issuer.url}, oauth=oauth)
    assert (await runtime.try_call("read", id="1")).status == "ok"
    [request] = issuer.requests
    assert request.target == "http://sso.test/token"
    assert request.form == {
        "grant_type": "client_credentials",
        "audience": "core",
        "scope": "read write",
        "client_id": "mapae",
        "client_secret": "a+b c&d=비밀",
    }


@pytest.mark.parametrize(
    ("reply", "logged"),
    [
        (Reply(400, {"error": "invalid_target"}), "(invalid_target). Check `audience`"),
        (Reply(200, b"<html>"), "(not a token reply)"),
        (Reply(302, b"", {"Location": "/elsewhere"}), "(not a token reply)"),
        (Reply(200, {"expires_in": 60}), "(not a token reply)"),
    ],
)
async def test_a_change_fails_unsent_without_a_token(api, service, issuer, caplog, reply, logged):
    issuer.reply = lambda seen: reply
    result = await (await api(API, oauth=issuer.oauth)).try_call("change", id="1")
    assert (result.status, len(issuer.requests), service.requests) == ("failed", 1, [])
    assert logged in caplog.text


async def test_a_token_with_a_null_error_is_used(api, service, issuer):
    issuer.reply = lambda seen: {"access_token": "t0ken", "expires_in": "300", "error": None}
    await (await api(API, oauth=issuer.oauth)).try_call("read", id="1")
    assert service.requests[0].headers["Authorization"] == "Bearer t0ken"


async def test_an_exchange_waits_for_the_requester_and_never_uses_an_approver(api, service, issuer):
    oauth = issuer.oauth | {"exchange": True}
    runtime = await api(API, {"change": {"approval": {"count": 1}}}, oauth=oauth)
    credentials, later = EncryptedKV(runtime._journal, "credentials"), time.time() + 99
    await credentials.put(
        {"kim": {"token": "old", "expires": 1}, "lee": {"token": "lee's", "expires": later}}
    )
    run = (await runtime.call("change", {"id": "1"})).run
    call = (await runtime.wait(run)).waiting[0].call
    await runtime.approve(call, "lee")
    assert "sign in again" in (await runtime.wait(run)).waiting[0].text
    assert not service.requests + issuer.requests
    await credentials.put({"kim": {"token": "kim's", "expires": later}})
    await runtime.reply(call, "Signed in.", "kim")
    assert [receipt.status for receipt in (await runtime.wait(run)).receipts] == ["ok"]
    await runtime.try_call("read", user="lee", id="1")
    assert [claims(request)["sub"] for request in service.requests] == ["kim's", "lee's"]
    assert issuer.requests[0].form["grant_type"].endswith(":token-exchange")


@pytest.mark.parametrize(
    ("exchange", "error", "description", "status"),
    [
        (True, "invalid_request", "Invalid token", "waiting"),
        (True, "invalid_request", "Requested audience not available: core", "answered"),
        ("on_behalf_of", "invalid_grant", "AADSTS500133: Assertion has expired", "waiting"),
        ("on_behalf_of", "invalid_request", "AADSTS90014: A field is missing", "answered"),
    ],
)
async def test_a_refused_exchange_asks_for_a_sign_in_only_if_that_can_help(
    api, issuer, caplog, exchange, error, description, status
):
    refusal = {"error": error, "error_description": f"{description} (kims-token)"}
    issuer.reply = lambda seen: Reply(400, refusal)
    runtime = await api(API, oauth=issuer.oauth | {"exchange": exchange})
    saved = {"token": "kims-token", "expires": time.time() + 999}
    await EncryptedKV(runtime._journal, "credentials").put({"kim": saved})
    assert (await runtime.wait((await runtime.call("read", {"id": "1"})).run)).status == status
    assert description in caplog.text and "kims-token" not in caplog.text
    entra = {"assertion": "kims-token", "requested_token_use": "on_behalf_of"}
    assert (entra.items() <= issuer.requests[0].form.items()) == (exchange == "on_behalf_of")


@pytest.mark.parametrize("twin", ["query", "header", "body"])
async def test_a_bound_name_is_not_the_models_to_fill_in_another_place(api, service, twin):
    body = {"content": {"application/json": {"schema": {"properties": {"owner": {}}}}}}
    more = (
        {"requestBody": body} if twin == "body" else {"parameters": [{"name": "owner", "in": twin}]}
    )
    document = {"paths": {"/notes/{owner}": {"post": {"operationId": "save"} | more}}}
    with pytest.raises(ConfigError, match=f"bind {twin}_owner too"):
        await api(document, {"save": {"bind": {"owner": "user.id"}}})
    both = dict.fromkeys(["owner", f"{twin}_owner"], "user.id")
    runtime = await api(document, {"save": {"bind": both}})
    assert not runtime.sources.tools["save"].spec.parameters["properties"]
    assert (await runtime.try_call("save")).status == "ok"


async def test_constants_reach_headers_and_an_optional_body(api, service):
    schema = {"properties": {"chnl": {}, "amt": {}}, "required": ["chnl", "amt"]}
    pay = {
        "operationId": "pay",
        "parameters": [{"name": "X-Branch", "in": "header", "required": True}],
        "requestBody": {"content": {"application/json": {"schema": schema}}},
    }
    parameters = {"X-Branch": {"value": "0101"}, "chnl": {"value": "AI"}, "amt": {"name": "won"}}
    runtime = await api({"paths": {"/a": {"post": pay}}}, {"pay": {"parameters": parameters}})
    assert runtime.sources.tools["pay"].spec.parameters["required"] == ["won"]
    assert (await runtime.try_call("pay", won=5)).status == "ok"
    [request] = service.requests
    assert (request.headers["X-Branch"], request.json) == ("0101", {"chnl": "AI", "amt": 5})


async def test_an_objects_key_is_no_other_parameter_in_any_letter_case(api, service):
    free = {"name": "filter", "in": "query", "schema": {"additionalProperties": True}}
    find = {"operationId": "find", "parameters": [{"name": "owner", "in": "query"}, free]}
    runtime = await api({"paths": {"/a": {"get": find}}}, {"find": {"bind": {"owner": "user.id"}}})
    assert "cannot have the key" in str(
        (await runtime.try_call("find", filter={"OWNER": 1})).result
    )
    assert not service.requests


async def test_an_echo_gives_away_no_credential_however_it_was_sent(api, service):
    names = ("X-Api-Key", "Authorization", "X-Branch")
    headers = dict(zip(names, ["header-secret", "Basic c2VjcmV0OjE=", "seoul-main"], strict=True))
    service.reply = lambda request: Reply(
        400, [request.target, *(request.headers[n] for n in names)]
    )
    runtime = await api(API, api_key="se+cret/key==", headers=headers)
    said = '["/orders/1?key=[credential]", "[credential]", "Basic [credential]", "seoul-main"]'
    assert (await runtime.try_call("read", id="1")).result.endswith(said)


@pytest.mark.parametrize("status", [200, 302, 303])
async def test_a_page_or_a_redirect_after_a_change_is_no_definite_error(api, service, status):
    headers = {"Content-Type": "text/html", "Location": "/orders/1"}
    service.reply = lambda request: Reply(status, "<p>Saved</p>", headers)
    runtime = await api(API, {"change": {"errors": "definite"}})
    assert (await runtime.try_call("change", id="1")).status == "unknown"
