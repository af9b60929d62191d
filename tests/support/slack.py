"""A fake of Slack's Web API, which also delivers signed events to Mapae."""

import hmac
import json
import time
from urllib.parse import urlencode

from support import until
from support.stub_server import StubServer

ACCOUNTS = {"UKIM": "kim", "UHAN": "han", "ULEE": "lee", "UPARK": "park", "UYOON": "yoon"}


class Slack(StubServer):
    async def serve(self, serve, script, *tools, keys=None, **config):
        keys = {"accounts": ACCOUNTS} | (keys or {"signing_secret": "secret"})
        slack = {"bot_token": "xoxb-1", "api_url": self.url} | keys
        self.served = await serve(script, *tools, chat={"slack": slack}, **config)
        self.client = self.served.anyone()
        return self.served

    async def deliver(self, body, kind="application/json", secret=b"secret"):
        stamp = str(int(time.time()))
        signed = hmac.new(secret, f"v0:{stamp}:{body}".encode(), "sha256").hexdigest()
        headers = {"X-Slack-Request-Timestamp": stamp, "X-Slack-Signature": f"v0={signed}"}
        headers["Content-Type"] = kind
        return await self.client.post("/slack/events", content=body, headers=headers)

    async def say(self, user, text, ts, **more):
        response = await self.deliver(json.dumps(event(user, text, ts, **more)))
        assert response.status_code == 200

    async def press(self, user, card, number=0, typed=None):
        button = card["blocks"][-1]["elements"][number]
        payload = {"type": "block_actions", "user": {"id": user}, "actions": [button]}
        boxes = [block for block in card["blocks"] if block["type"] == "input"]
        values = {b["block_id"]: {b["element"]["action_id"]: {"value": typed}} for b in boxes}
        payload["state"] = {"values": values}
        before = len(self.replies(user))
        form = urlencode({"payload": json.dumps(payload)})
        assert (await self.deliver(form, "application/x-www-form-urlencoded")).status_code == 200
        return (await until(lambda: self.replies(user)[before:]))[0]["text"]

    def replies(self, to):
        """The short replies. Every other post ends with a link to the console."""
        return [post for post in self.posts(to) if post["blocks"][-1]["type"] != "actions"]

    def posts(self, to=None, words=""):
        posts = [request.json for request in self.requests if request.path == "/chat.postMessage"]
        return [post for post in posts if to in (None, post["channel"]) and words in post["text"]]

    async def post(self, to, words):
        return (await until(lambda: self.posts(to, words)))[-1]


def event(user, text, ts, **more):
    fields = {"type": "message", "channel_type": "im", "channel": f"D{user}", "user": user}
    return {"type": "event_callback", "event": fields | {"text": text, "ts": ts} | more}
