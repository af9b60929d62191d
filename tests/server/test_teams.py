"""Teams, against a stub of its keys, its token server and its connector."""

import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from support import in_turn, until
from support.stub_server import Reply, StubServer

from mapae import tool
from mapae.testing import call

pytestmark = pytest.mark.usefixtures("loopback_only")

KEY, OTHER_KEY = (rsa.generate_private_key(65537, 2048) for _ in range(2))


class Teams(StubServer):
    def __init__(self):
        super().__init__(self.answer)

    def answer(self, request):
        if request.path == "/keys":
            key = jwt.algorithms.RSAAlgorithm.to_jwk(KEY.public_key(), as_dict=True)
            channels = ("msteams", "webchat")
            return {"keys": [key | {"kid": name, "endorsements": [name]} for name in channels]}
        if request.path == "/corp/oauth2/v2.0/token":
            return {"access_token": "bot-token", "expires_in": 3600}
        return {"id": "private-" + request.json.get("members", [{"id": ""}])[0]["id"]}

    async def serve(self, serve, script, *tools):
        teams = {"client_id": "bot", "client_secret": "s", "tenant_id": "corp", "language": "ko"}
        teams |= {"service_url": self.url, "login_url": self.url, "keys_url": f"{self.url}/keys"}
        teams["accounts"] = {"a-kim": "kim", "a-lee": "lee"}
        served = await serve(script, *tools, chat={"teams": teams})
        self.client = served.anyone()
        return served.runtime

    async def say(self, account, id, key=KEY, kid="msteams", claims=None, **fields):
        usual = {"iss": "https://api.botframework.com", "aud": "bot", "serviceurl": self.url}
        usual["exp"] = time.time() + 60
        token = jwt.encode(usual | (claims or {}), key, "RS256", {"kid": kid})
        activity = {"type": "message", "id": id, "channelId": "msteams", "serviceUrl": self.url}
        activity |= {"from": {"id": "29:1", "aadObjectId": account}, "recipient": {"id": "28:bot"}}
        activity["conversation"] = {
            "id": "19:all",
            "conversationType": "channel",
            "tenantId": "corp",
        }
        headers = {"Authorization": f"Bearer {token}"}
        response = await self.client.post("/api/messages", json=activity | fields, headers=headers)
        return response.status_code

    async def card(self, account, words):
        def found():
            path = f"/v3/conversations/private-{account}/activities"
            cards = [s.json["attachments"][0]["content"] for s in self.requests if s.path == path]
            return [card for card in cards if words in json.dumps(card, ensure_ascii=False)]

        return (await until(found))[-1]


@pytest.fixture
def teams():
    with Teams() as teams:
        yield teams


async def test_a_request_in_a_channel_is_approved_and_answered_in_private(teams, serve):
    paid = []

    @tool(approval={"count": 1})
    def pay(to: str) -> None:
        """Pay."""
        paid.append(to)

    runtime = await teams.serve(serve, in_turn(call("pay", to="a"), "<at>All</at> ![](x)"), pay)
    for _ in range(2):
        assert await teams.say("a-kim", "1", text="<at>Mapae</at> Pay a.") == 200
    approve = (await teams.card("a-lee", "승인 요청"))["actions"][0]
    await teams.say("a-who", "2", value=approve["data"])
    await teams.card("a-who", "연결되지 않은 계정")
    assert not paid
    card = await teams.card("a-lee", "승인 요청")
    typed = {card["body"][-1]["id"]: "왜요?"}
    await teams.say("a-lee", "5", value=card["actions"][2]["data"] | typed)
    resubmit = (await teams.card("a-kim", "lee 보완 요청: “왜요?”"))["actions"][0]
    await teams.say("a-kim", "6", value=resubmit["data"] | dict.fromkeys(typed, "월세"))
    await teams.card("a-lee", "kim 사유: “월세”")
    await teams.say("a-lee", "3", value=approve["data"])
    answer = await teams.card("a-kim", "처리 결과: pay 완료")
    assert answer["body"][0]["inlines"] == [{"type": "TextRun", "text": "<at>All</at> ![](x)"}]
    [run] = await runtime.runs()
    assert ((await runtime.events(run.id))[0].message, paid) == ("Pay a.", ["a"])
    assert not [request for request in teams.requests if "all" in request.path]
    assert teams.requests[-1].headers["Authorization"] == "Bearer bot-token"


async def test_only_what_teams_signed_for_this_bot_and_tenant_is_taken(teams, serve):
    runtime = await teams.serve(serve, [])
    wrong = [{"key": OTHER_KEY}, {"kid": "webchat"}, {"kid": "new"}]
    wrong += [{"claims": claim} for claim in ({"aud": "x"}, {"iss": "x"}, {"exp": 1})]
    for change in wrong:
        assert await teams.say("a-kim", "1", text="Hi", **change) == 401
    foreign = {"conversation": {"id": "1", "tenantId": "other"}}
    for change in (foreign, {"channelId": "directline"}, {"serviceUrl": f"{teams.url}/other"}):
        assert await teams.say("a-kim", "1", text="Hi", **change) == 403
    assert (await teams.client.post("/api/messages", json={})).status_code == 401
    assert (await runtime.runs(), [request.path for request in teams.requests]) == ([], ["/keys"])


async def test_requests_cannot_make_the_server_ask_for_missing_keys_again_and_again(teams, serve):
    await teams.serve(serve, [])
    teams.reply = lambda request: Reply(503)
    assert [await teams.say("a-kim", "1", text="Hi") for _ in range(3)] == [503] * 3
    assert len(teams.requests) == 1


async def test_an_answer_of_many_lines_is_cut_to_fit_teams_limit(teams, serve):
    await teams.serve(serve, lambda request: "가\n" * 4000)
    await teams.say("a-kim", "1", text="목록을 보여 줘")
    card = await teams.card("a-kim", "나머지는 콘솔에서")
    assert len(json.dumps(card).encode("utf-16-le")) < 100_000 and len(card["body"]) > 300
