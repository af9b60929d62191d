import asyncio
import hashlib
import json
import time
from base64 import b64encode, urlsafe_b64encode
from datetime import timedelta
from types import SimpleNamespace

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from jwt.algorithms import ECAlgorithm, OKPAlgorithm
from support import in_turn, statuses
from support.stub_server import Reply

from mapae import Runtime, tool
from mapae.errors import ConfigError
from mapae.journal.kv_store import EncryptedKV
from mapae.server.auth import jwks
from mapae.server.process.web_server import serving
from mapae.testing import call

KEY = ec.generate_private_key(ec.SECP256R1())
ISSUER = "https://sso.corp.example"


def signed(key=KEY, algorithm="ES256", kid="k1", **claims):
    now = int(time.time())
    usual = {"iss": ISSUER, "aud": "mapae", "sub": "jung", "iat": now, "exp": now + 300}
    claims = {name: value for name, value in (usual | claims).items() if value is not None}
    return jwt.encode(claims, key, algorithm, {"kid": kid})


def key_set(key=KEY, kid="k1"):
    return {"keys": [ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": kid}]}


@pytest.fixture
def auth(tmp_path):
    file = tmp_path / "keys.json"
    file.write_text(json.dumps(key_set()))
    return {"issuer": ISSUER, "audience": "mapae", "keys": str(file), "decide_scope": "decide"}


async def me(served, token):
    response = await served.anyone(token).get("/v1/me")
    return response.json() if response.is_success else response.status_code


async def test_a_token_is_not_stored_and_ends_by_expiry_revocation_or_its_users_leaving(
    serve, tmp_path
):
    served = await serve([])
    good, other = await served.token("kim"), await served.token("han")
    assert (await me(served, good))["roles"] == ["support"]
    files = [file for file in (tmp_path / "data").iterdir() if file.is_file()]
    assert not any(good.encode() in file.read_bytes() for file in files)
    assert good not in str(await EncryptedKV(served.runtime._journal, "tokens").items())

    assert await me(served, await served.token("kim", life=timedelta(microseconds=1))) == 401
    await served.tokens.revoke(good)
    assert await me(served, good) == 401
    assert (await me(served, other))["user"] == "han"
    assert await me(await serve([], users={"kim": {}}), other) == 401


async def test_a_link_signs_in_once_and_is_no_token(serve):
    served = await serve([])
    link = await served.link("lee")
    assert await me(served, link.partition("code=")[2]) == 401
    await served.anyone().head(link)
    visits = await asyncio.gather(*(served.anyone().get(link) for _ in range(3)))
    assert sorted(visit.status_code for visit in visits) == [303, 401, 401]
    [cookie] = [visit.headers["set-cookie"] for visit in visits if visit.is_redirect]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie
    for target in ("//elsewhere.example", "/\\elsewhere.example", "https://elsewhere.example"):
        link = httpx2.URL(await served.link("lee")).copy_add_param("next", target)
        assert (await served.anyone().get(link)).headers["location"] == "/"


async def test_a_session_changes_nothing_without_its_own_csrf_token(serve):
    served = await serve(["Hello."])
    kim, han = await served.browser("kim"), await served.browser("han")
    for csrf, status in [("", 403), (han.csrf, 403), (kim.csrf, 200)]:
        sent = await kim.post(
            "/v1/agent/chat", json={"message": "Hi"}, headers={"X-CSRF-Token": csrf}
        )
        assert sent.status_code == status
    cookie = {"Cookie": f"mapae_session={kim.cookies['mapae_session']}"}
    assert (await kim.post("/sign-out", data={"csrf": kim.csrf})).status_code == 303
    assert (await served.anyone().get("/v1/me", headers=cookie)).status_code == 401


async def test_a_jwt_needs_the_issuers_key_its_name_our_audience_and_an_expiry(serve, auth):
    claims = {"roles": "realm.roles", "attributes": {"branch": "br"}}
    served = await serve([], auth=auth | {"claims": claims})
    token = signed(realm={"roles": ["approver"]}, tenant="seoul", br=7, scope="openid decide")
    expected = {"user": "jung", "roles": ["approver"], "tenant": "seoul", "can_decide": True}
    assert await me(served, token) == expected
    assert (await served.runtime.users.get("jung")).attributes == {"branch": 7}
    assert not (await me(served, signed(scope="undecided")))["can_decide"]
    for bad in [
        signed(ec.generate_private_key(ec.SECP256R1())),
        signed(ed25519.Ed25519PrivateKey.generate(), "EdDSA"),
        signed(None, "none"),
        signed("a-shared-secret-of-thirty-two-bytes", "HS256"),
        signed(iss="https://other.example"),
        signed(aud="other"),
        signed(aud=None),
        signed(exp=int(time.time()) - 60),
        signed(exp=None),
        signed(sub=None),
        signed(tenant=["seoul", "busan"]),
        signed(iss=None),
        signed(nbf=int(time.time()) + 600),
        signed(iat=int(time.time()) + 600),
        "a.b.c",
        *(
            urlsafe_b64encode(header).decode().rstrip("=") + ".e30.AA"
            for header in (b'["alg"]', b'{"alg": []}', b'{"alg": "ES256", "kid": 1}', b"[" * 5000)
        ),
    ]:
        assert await me(served, bad) == 401


@pytest.mark.filterwarnings("ignore:EdDSA is deprecated")
async def test_unusable_keys_and_unknown_or_long_header_fields_are_no_obstacle(
    serve, auth, tmp_path
):
    edwards = ed25519.Ed25519PrivateKey.generate()
    others = [{"kty": "new"}, {"kty": "RSA"}, OKPAlgorithm.to_jwk(edwards.public_key(), True)]
    (tmp_path / "keys.json").write_text(json.dumps({"keys": others + key_set()["keys"]}))
    served = await serve([], auth=auth)
    claims = jwt.decode(signed(aud=["other", "mapae"]), options={"verify_signature": False})
    header = {"kid": "k1", "nonce": "n", "x5c": ["A" * 2000]}
    for token in (jwt.encode(claims, KEY, "ES256", header), signed(edwards, "EdDSA")):
        assert (await me(served, token))["user"] == "jung"


async def test_the_key_file_may_be_pem_and_must_be_readable(serve, auth, tmp_path):
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    (tmp_path / "keys.json").write_bytes(KEY.public_key().public_bytes(*form))
    assert (await me(await serve([], auth=auth), signed()))["user"] == "jung"
    (tmp_path / "keys.json").write_text("[]")
    with pytest.raises(ConfigError, match=r"auth\.keys"):
        await serve([], auth=auth)


async def test_a_subject_is_a_configured_user_only_where_the_config_says_so(serve, auth):
    served = await serve([], auth=auth | {"accounts": {"u-1": "lee"}})
    assert await me(served, signed(sub="park")) == 401
    assert (await me(served, signed(sub="u-1", roles=["admin"])))["roles"] == ["approver"]


async def test_a_token_that_names_no_tenant_does_not_cover_all(serve, auth):
    served = await serve(["Hello."], auth=auth)
    await served.ask(await served.client("kim"))
    assert (await served.anyone(signed(roles=["auditor"])).get("/v1/runs")).json() == {"runs": []}
    admin = served.anyone(signed(roles=["admin"], scope="decide"))
    assert (await admin.post("/v1/pause")).status_code == 403


async def test_a_vote_stops_counting_when_later_claims_take_the_role_away(serve, auth, shop):
    script = in_turn(call("refund", order_id="O-17", amount=39000), "Refunded.")
    served = await serve(script, *shop.tools, auth=auth)
    waiting = (await served.ask(await served.client("kim")))[-1]
    approve = f"/v1/calls/{waiting['call']}/approve"
    earlier = {"roles": ["approver"], "tenant": "seoul", "iat": int(time.time()) - 60}
    assert (await served.anyone(signed(**earlier)).post(approve)).status_code == 403
    assert (await served.anyone(signed(**earlier, scp=["decide"])).post(approve)).status_code == 200

    assert (await me(served, signed(tenant="seoul")))["roles"] == []
    assert (await me(served, signed(**earlier)))["roles"] == []
    await (await served.client("lee", True)).post(approve)
    assert (await served.runtime.wait(waiting["run"])).status == "waiting"
    assert shop.ledger == []


@pytest.fixture
def bank(stub_server, tmp_path):
    """A source that acts with the requester's own rights, and the tokens that it was shown."""
    shown = []

    def answer(request):
        if request.path != "/token":
            return {"balance": 100}
        shown.append(httpx2.QueryParams(request.body.decode())["subject_token"])
        return {"access_token": "exchanged", "token_type": "Bearer", "expires_in": 60}

    paths = {"/balance": {"get": {"operationId": "balance", "responses": {}}}}
    (file := tmp_path / "bank.json").write_text(json.dumps({"openapi": "3.0.0", "paths": paths}))
    url = stub_server(answer).url
    oauth = {"token_url": f"{url}/token", "client_id": "a", "client_secret": "b", "exchange": True}
    source = {"openapi": str(file), "url": url, "oauth": oauth}
    return {"sources": {"bank": source}, "tools": {"balance": {"risk": "read"}}}, shown


async def test_a_run_waits_for_its_requesters_sign_in_and_no_one_elses(serve, auth, bank):
    sections, shown = bank
    script = in_turn(call("balance"), "Done.")
    served = await serve(script, auth=auth | {"accounts": {"u-1": "kim"}}, **sections)
    run = (await served.ask(await served.client("kim")))[-1]["run"]
    await me(served, signed(roles=["approver"], tenant="seoul"))
    assert (await served.runtime.wait(run)).status == "waiting"
    await me(served, own := signed(sub="u-1"))
    assert statuses(await served.runtime.wait(run)) == ["ok"]
    assert shown == [own]


async def test_a_users_token_is_not_kept_unless_a_source_needs_it(serve, auth):
    served = await serve([], auth=auth)
    assert (await me(served, signed()))["user"] == "jung"
    assert await EncryptedKV(served.runtime._journal, "credentials").items() == {}


@pytest.fixture
def sso(stub_server):
    """An OpenID provider. `sso.login(url)` is the user's visit to it."""
    sso = SimpleNamespace(keys=key_set(), asked={}, claims={})

    def answer(request):
        if request.path == "/keys":
            return sso.keys
        if request.path == "/token":
            form = httpx2.QueryParams(request.body.decode())
            proof = urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
            client = f"Basic {b64encode(b'console:hush').decode()}"
            expected = ("c1", sso.asked["code_challenge"], sso.asked["redirect_uri"], client)
            given = (form["code"], proof.decode().rstrip("="), form["redirect_uri"])
            if (*given, request.headers["authorization"]) != expected:
                return Reply(400, {"error": "invalid_grant"})
            claims = {"iss": sso.url, "aud": "console", "nonce": sso.asked["nonce"]} | sso.claims
            return {"id_token": signed(**claims), "access_token": "at-1", "expires_in": 60}
        names = {"authorization_endpoint": "auth", "token_endpoint": "token", "jwks_uri": "keys"}
        return {"issuer": sso.url} | {k: f"{sso.url}/{v}" for k, v in names.items()} | sso.moved

    async def login(browser, **changes):
        away = await browser.get("/sign-in/sso?next=/inbox")
        sso.asked = httpx2.URL(away.headers["location"]).params
        back = {"code": "c1", "state": sso.asked["state"]} | changes
        return await browser.get(sso.asked["redirect_uri"], params=back)

    sso.url, sso.login, sso.moved = stub_server(answer).url, login, {}
    return sso


async def test_oidc_signs_a_browser_in(serve, sso, bank):
    auth = {"issuer": sso.url, "client_id": "console", "client_secret": "hush"}
    served = await serve([], auth=auth, **bank[0])
    browser = served.anyone()
    assert (await sso.login(browser, state="of-another-browser")).status_code == 401
    assert (await sso.login(browser, code="stale")).status_code == 401
    for claims in ({"nonce": "another"}, {"nonce": None}, {"aud": "x"}, {"azp": "x"}):
        sso.claims = claims
        assert (await sso.login(browser)).status_code == 401
    assert (await browser.get("/v1/me")).status_code == 401

    sso.claims = {"roles": ["approver"], "tenant": "seoul"}
    assert (await sso.login(browser)).headers["location"] == "/inbox"
    expected = {"user": "jung", "roles": ["approver"], "tenant": "seoul", "can_decide": True}
    assert (await browser.get("/v1/me")).json() == expected
    credentials = EncryptedKV(served.runtime._journal, "credentials")
    assert (await credentials.get("jung"))["token"] == "at-1"

    await served.tokens.revoke_user("jung")
    assert (await browser.get("/v1/me")).status_code == 401
    assert (await served.runtime.users.get("jung")).roles == ()
    assert await credentials.get("jung") is None


async def test_an_issuer_with_only_pairwise_subjects_needs_another_claim(serve, sso):
    sso.moved = {"subject_types_supported": ["pairwise"]}
    auth = {"issuer": sso.url, "client_id": "console", "audience": "mapae"}
    with pytest.raises(ConfigError, match="`oid`"):
        await serve([], auth=auth)
    await serve([], auth=auth | {"claims": {"user": "oid"}})


async def test_a_reload_takes_up_sign_on_settings_and_checks_them(sso, tmp_path, storage):
    sso.moved = {"subject_types_supported": ["pairwise"]}
    auth = {"issuer": sso.url, "client_id": "console", "audience": "mapae"}
    base = {"models": {"default": {"url": sso.url, "name": "m"}}, "storage": storage}
    (file := tmp_path / "mapae.yaml").write_text(json.dumps(base))
    async with Runtime.open(file) as runtime, serving(runtime, port=0) as server:
        file.write_text(json.dumps(base | {"auth": auth}))
        with pytest.raises(ConfigError, match="`oid`"):
            await runtime.reload()
        file.write_text(json.dumps(base | {"auth": auth | {"claims": {"user": "oid"}}}))
        assert await runtime.reload() == []
        assert (await server.app_state.authenticator.provider.metadata())["issuer"] == sso.url


@pytest.mark.parametrize(
    ("client", "settings", "status"),
    [("other", {}, 403), ("app", {}, 200), ("other", {"public_subjects": True}, 200)],
)
async def test_ids_from_two_applications_may_be_one_person(serve, auth, client, settings, status):
    @tool(approval={"count": 1})
    def pay() -> None:
        """Pay."""

    served = await serve(in_turn(call("pay"), "Paid."), pay, auth=auth | settings)
    second = served.anyone(signed(sub="b", azp=client, roles=["approver"], scope="decide"))
    await second.get("/v1/me")
    *_, waiting = await served.ask(served.anyone(signed(sub="a", azp="app")), "Pay.")
    assert (await second.post(f"/v1/calls/{waiting['call']}/approve")).status_code == status


async def test_keys_at_a_url_may_be_rotated(serve, sso, monkeypatch):
    monkeypatch.setattr(jwks, "RETRY_SECONDS", 0)
    served = await serve(
        [], auth={"issuer": ISSUER, "audience": "mapae", "keys": f"{sso.url}/keys"}
    )
    assert (await me(served, signed()))["user"] == "jung"
    new = ec.generate_private_key(ec.SECP256R1())
    sso.keys = key_set(new, "k2")
    assert (await me(served, signed(new, kid="k2")))["user"] == "jung"
    assert await me(served, signed()) == 401


async def test_a_jwt_from_before_a_revocation_brings_no_role_back(serve, auth):
    served, token = await serve([], auth=auth), signed(roles=["approver"])
    assert (await me(served, token))["roles"] == ["approver"]
    await served.tokens.revoke_user("jung")
    assert (await me(served, token))["roles"] == []
    later = signed(roles=["approver"], iat=int(time.time()) + 2)
    assert (await me(served, later))["roles"] == ["approver"]


@pytest.mark.parametrize("name", ["token_endpoint", "jwks_uri"])
async def test_the_issuer_cannot_name_another_host(serve, sso, stub_server, name):
    other = stub_server(lambda _: Reply(404))
    sso.moved = {name: other.url}
    auth = {"issuer": sso.url, "client_id": "console", "client_secret": "hush"}
    assert (await sso.login((await serve([], auth=auth)).anyone())).status_code == 503
    auth |= {"token_url": f"{sso.url}/token", "keys": f"{sso.url}/keys"}
    assert (await sso.login((await serve([], auth=auth)).anyone())).status_code == 303
    assert not other.requests
