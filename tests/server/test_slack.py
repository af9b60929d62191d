"""Slack, against a stub of its Web API and its socket."""

import asyncio
import json

import pytest
from aiohttp import web
from support import in_turn, until
from support.slack import event
from support.stub_server import Reply

from mapae import tool
from mapae.errors import ConfigError
from mapae.testing import call
from mapae.tools import NoReply

pytestmark = pytest.mark.usefixtures("loopback_only")


@pytest.fixture
def pay():
    @tool(risk="critical")
    def pay(to: str) -> str:
        """Pay."""
        pay.made.append(to)
        if to == "lost":
            raise NoReply("No reply.")
        return "paid"

    pay.made = []
    return pay


async def test_a_thread_is_one_users_conversation_and_answers_are_private(slack, serve):
    served = await slack.serve(serve, lambda r: f"<!channel> {r.messages[-1].content[-20:]}")
    await asyncio.gather(*(slack.say("UKIM", "a &lt; b", "1.0") for _ in range(3)))
    answer = await slack.post("UKIM", "a &lt; b")
    assert (answer["thread_ts"], answer["unfurl_links"]) == ("1.0", False)
    assert "<!channel>" not in json.dumps(answer)
    await slack.say("UKIM", "more", "1.1", thread_ts="1.0")
    await slack.post("UKIM", "more")
    public = {"type": "app_mention", "channel": "C1", "channel_type": None, "thread_ts": "2.0"}
    await slack.say("UKIM", "<@UBOT> mine", "2.1", **public)
    await slack.say("UHAN", "<@UBOT> hers", "2.2", **public)
    await slack.say("UKIM", "not for the bot", "2.3", **public | {"type": "message"})
    await slack.say("UKIM", "an app's", "3.0", bot_id="B1")
    await slack.say("UWHO", "hello", "4.0")
    await slack.post("UKIM", "mine"), await slack.post("UHAN", "hers")
    await slack.post("UWHO", "not linked")
    assert sorted(p["channel"] for p in slack.posts()) == ["UHAN", *["UKIM"] * 3, "UWHO"]
    runs = await served.runtime.runs()
    assert (len(runs), len({run.conversation for run in runs})) == (4, 3)


async def test_a_request_must_be_signed(slack, serve):
    served = await slack.serve(serve, [])
    forged = await slack.deliver(json.dumps(event("UKIM", "Hi", "1.0")), secret=b"other")
    assert (forged.status_code, await served.runtime.runs()) == (401, [])
    asked = json.dumps({"type": "url_verification", "challenge": "c"})
    assert (await slack.deliver(asked)).json() == {"challenge": "c"}
    with pytest.raises(ConfigError, match="there is no user 'kin'"):
        await slack.serve(serve, [], keys={"signing_secret": "s", "accounts": {"U": "kin"}})


async def test_two_others_approve_with_buttons(slack, serve, pay, monkeypatch):
    # A slow post must not be taken for a failed one, and be sent again by the other server.
    monkeypatch.setattr("mapae.server.chat.notifier.RETRY_SECONDS", 600)
    script = in_turn(call("pay", to="a\n• b"), "Paid.")
    await slack.serve(serve, script, pay)
    await slack.serve(serve, script, pay)  # a second server posts nothing twice
    await slack.say("UKIM", "Pay a.", "1.0")
    card = await slack.post("ULEE", "Approval needed")
    assert 'to = "a\\n• b" (' in card["text"]
    assert "Recorded" not in await slack.press("UKIM", card)
    assert "There is no call" in await slack.press("UYOON", card)
    assert "Recorded" in await slack.press("ULEE", card)
    assert "already" in await slack.press("ULEE", card)
    assert not pay.made
    await slack.press("UPARK", await slack.post("UPARK", "Approval needed"))
    said, divider, record, _ = (await slack.post("UKIM", "Paid."))["blocks"]
    assert (said["text"]["text"], divider["type"]) == ("Paid.", "divider")
    assert record["text"]["text"].startswith("Receipt: pay ok")
    assert record["text"]["text"].endswith('to: "a\\n• b"')
    assert pay.made == ["a\n• b"]
    assert [post["channel"] for post in slack.posts(words="Approval needed")] in (
        ["ULEE", "UPARK"],
        ["UPARK", "ULEE"],
    )


async def test_an_unknown_outcome_is_settled_and_a_long_card_has_no_buttons(slack, serve, pay):
    runtime = (await slack.serve(serve, [], pay)).runtime
    run = (await runtime.call("pay", {"to": "lost"}, user="kim")).run
    for words in ("Approval needed", "Outcome unknown"):
        for user in ("ULEE", "UPARK"):
            await slack.press(user, await slack.post(user, words))
    assert [receipt.status for receipt in (await runtime.wait(run)).receipts] == ["ok"]
    await runtime.call("pay", {"to": "long " * 2000}, user="kim")
    [link] = (await slack.post("ULEE", "in the console"))["blocks"][-1]["elements"]
    assert "value" not in link


async def test_a_reply_answers_a_question_and_a_failed_post_is_tried_again(slack, serve):
    script = in_turn(call("ask_user", question="Which one?"), "&" * 7000)
    served = await slack.serve(serve, script, agents={"default": {"ask_user": True}})
    slack.reply = lambda request: Reply(503) if len(slack.requests) == 1 else {"ok": True}
    await slack.say("UKIM", "Do it.", "1.0")
    await until(lambda: len(slack.posts("UKIM", "Which one?")) == 2)
    for _ in range(2):
        await slack.say("UKIM", "The first.", "1.1", thread_ts="1.0")
    sections = [block["text"]["text"] for block in (await slack.post("UKIM", "&"))["blocks"][:-1]]
    assert "".join(sections) == "&amp;" * 7000
    assert all(len(text) <= 3000 and text.endswith(";") for text in sections)
    assert len(await served.runtime.runs()) == 1


async def test_slack_is_acknowledged_while_our_posts_are_refused(slack, serve):
    await slack.serve(serve, [])
    slack.reply = lambda request: Reply(429, {"ok": False, "error": "ratelimited"})
    await slack.say("UWHO", "Hi", "1.0")
    await until(lambda: len(slack.posts("UWHO", "not linked")) >= 2)


async def test_a_failed_post_is_logged_without_the_bots_token(slack, serve, caplog):
    async def garble(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"This is not HTTP.\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(garble, "127.0.0.1", 0) as broken:
        url = f"http://127.0.0.1:{broken.sockets[0].getsockname()[1]}"
        await slack.serve(serve, ["Hello."], keys={"signing_secret": "secret", "api_url": url})
        await slack.say("UKIM", "Hi", "1.0")
        await until(lambda: "Cannot post to slack account UKIM" in caplog.text)
    assert "xoxb-1" not in caplog.text


async def test_socket_mode(slack, serve):
    acks = []

    async def socket(request):
        await (connection := web.WebSocketResponse()).prepare(request)
        for id in ("first", "again"):
            payload = event("UKIM", "Hi", "1.0")
            await connection.send_json(
                {"type": "events_api", "envelope_id": id, "payload": payload}
            )
        async for message in connection:
            acks.append(message.json()["envelope_id"])
        return connection

    (app := web.Application()).router.add_get("/", socket)
    await (runner := web.AppRunner(app, shutdown_timeout=0.01)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    slack.reply = lambda request: {"ok": True, "url": f"ws://127.0.0.1:{runner.addresses[0][1]}/"}
    served = await slack.serve(serve, ["Hello."], keys={"app_token": "xapp-1"})
    await slack.post("UKIM", "Hello.")
    await until(lambda: len(acks) == 2)
    assert len(await served.runtime.runs()) == 1
    assert (await slack.client.post("/slack/events")).status_code in (404, 405)
    await runner.cleanup()
