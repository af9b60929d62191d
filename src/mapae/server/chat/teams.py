"""The Microsoft Teams bot. The SDK only parses activities; requests use Mapae's HTTP client."""

import html
import json
import re
from dataclasses import replace
from urllib.parse import quote

import httpx2
from fastapi import FastAPI, Request, Response
from joserfc.jwk import Key
from microsoft_teams.api.activities.message import MessageActivity
from microsoft_teams.api.auth.cloud_environment import PUBLIC

from mapae import http
from mapae.config import Config
from mapae.config.server import TeamsConfig
from mapae.config.sources import OAuthConfig
from mapae.errors import Refused, UsageError
from mapae.gate.approvals.decisions import MAX_COMMENT_LENGTH
from mapae.server.auth.jwks import JwtVerifier, parse_jwks
from mapae.server.chat.handler import ChatHandler
from mapae.server.chat.posts import Post
from mapae.server.rendering.i18n import Translations
from mapae.server.state import AppState
from mapae.sources.openapi.oauth import OAuthTokens
from mapae.users import User
from mapae.values import JsonObject

CHANNEL = "msteams"
KEY_CACHE_SECONDS = 24 * 3600
CLOCK_SKEW_SECONDS = 300
MAX_CARD_BYTES = 80_000
"""Teams refuses a message of about 100 KB, counted as UTF-16."""


def mount(app: FastAPI, app_state: AppState, settings: TeamsConfig) -> None:
    app_state.lifespans.append(client := http.client(app_state.config, timeout=10))
    chat = ChatHandler(
        app_state, "teams", settings, _TeamsSender(client, settings, app_state.config).send
    )

    async def fetch_keys() -> list[Key]:
        found = (await client.get(settings.keys_url)).raise_for_status().json()["keys"]
        return parse_jwks(key for key in found if CHANNEL in key.get("endorsements", ()))

    verifier = JwtVerifier(
        "Teams",
        fetch_keys,
        issuer=PUBLIC.token_issuer,
        algorithms=["RS256"],
        clock_skew_seconds=CLOCK_SKEW_SECONDS,
        cache_seconds=KEY_CACHE_SECONDS,
    )

    @app.post("/api/messages", include_in_schema=False)
    async def messages(request: Request) -> Response:
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        claims = (await verifier.verify(token, settings.client_id)).claims
        try:
            body = await request.json()
            activity = MessageActivity.model_validate(body) if body["type"] == "message" else None
        except (ValueError, KeyError, TypeError):
            raise UsageError("The body is not a Teams activity.") from None
        if activity:
            _check_origin(activity, claims, settings)
            await _dispatch(chat, activity)
        return Response()


def _check_origin(activity: MessageActivity, claims: JsonObject, settings: TeamsConfig) -> None:
    """Accept only Teams messages from this tenant. Other channels let senders claim any id."""
    signed_for = str(claims.get("serviceurl")).rstrip("/")
    tenant = (activity.conversation.tenant_id or "").lower()
    found = activity.channel_id, tenant, (activity.service_url or "").rstrip("/")
    if found != (CHANNEL, settings.tenant_id.lower(), signed_for):
        raise Refused("Only Teams messages from the configured tenant are accepted.")


async def _dispatch(chat: ChatHandler, activity: MessageActivity) -> None:
    if not (account := activity.from_.aad_object_id):
        return
    if isinstance(activity.value, dict) and "mapae" in activity.value:
        comment = str(activity.value.get("comment") or "")
        await chat.on_button(account, str(activity.value["mapae"]), comment, "")
    else:
        thread = activity.conversation.id
        text = html.unescape(re.sub(r"^\s*<at>[^<]*</at>", "", activity.text or "")).strip()
        await chat.on_message(account, f"{thread} {activity.id}", text, thread, "")


class _TeamsSender:
    def __init__(self, client: httpx2.AsyncClient, settings: TeamsConfig, config: Config) -> None:
        self._client, self._settings = client, settings
        oauth = OAuthConfig(
            token_url=f"{settings.login_url.rstrip('/')}/{settings.tenant_id}/oauth2/v2.0/token",
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            basic=False,
            scope=PUBLIC.bot_scope,
        )
        self._tokens = OAuthTokens("teams", oauth, config)
        self._chats: dict[str, str] = {}

    async def send(self, account: str, thread: str, post: Post) -> None:
        if account not in self._chats:
            bot, tenant = {"id": f"28:{self._settings.client_id}"}, self._settings.tenant_id
            private = {"isGroup": False, "bot": bot, "members": [{"id": account}]}
            private |= {"tenantId": tenant, "channelData": {"tenant": {"id": tenant}}}
            self._chats[account] = (await self._post("", private)).json()["id"]
        content = _card(post, Translations(self._settings.language).text("post.cut"))
        card = {"contentType": "application/vnd.microsoft.card.adaptive", "content": content}
        path = f"/{quote(self._chats[account], safe='')}/activities"
        await self._post(path, {"type": "message", "attachments": [card]})

    async def _post(self, path: str, body: JsonObject) -> httpx2.Response:
        token = await self._tokens.get(User(id="teams"))
        url = f"{self._settings.service_url.rstrip('/')}/v3/conversations{path}"
        headers = {"Authorization": f"Bearer {token}"}
        return (await self._client.post(url, json=body, headers=headers)).raise_for_status()


def _card(post: Post, cut_notice: str = "") -> JsonObject:
    """Build a card within Teams' limit. Each line adds markup, so a short text can exceed it."""
    card, parts = _whole_card(post), {"text": post.text, "summary": post.summary}
    while _size(card) > MAX_CARD_BYTES and any(parts.values()):
        # The summary has the receipts, so the answer is cut first.
        name = "text" if len(parts["text"]) > 500 or not parts["summary"] else "summary"
        kept = parts[name][: len(parts[name]) * 4 // 5]
        parts[name] = kept.rpartition("\n")[0] or kept
        cut = f"{parts[name]}\n…\n{cut_notice}"
        post = replace(post, text=cut) if name == "text" else replace(post, summary=cut)
        # No buttons: nobody should decide on an incomplete card.
        card = _whole_card(replace(post, buttons={}, comment_label=""))
    return card


def _size(card: JsonObject) -> int:
    return len(json.dumps(card, ensure_ascii=False).encode("utf-16-le", errors="replace"))


def _whole_card(post: Post) -> JsonObject:
    actions: list[JsonObject] = [
        {"type": "Action.Submit", "title": label, "data": {"mapae": value}}
        for label, value in post.buttons.items()
    ]
    if post.link:
        actions.append({"type": "Action.OpenUrl", "title": post.link[0], "url": post.link[1]})
    body = _lines(post.text)
    if post.summary:
        items = _lines(post.summary)
        body.append({"type": "Container", "style": "emphasis", "separator": True, "items": items})
    if post.comment_label:
        box = {"type": "Input.Text", "id": "comment", "maxLength": MAX_COMMENT_LENGTH}
        body.append(box | {"label": post.comment_label})
    return {"type": "AdaptiveCard", "version": "1.4", "body": body, "actions": actions}


def _lines(text: str) -> list[JsonObject]:
    """Use TextRuns, because a message's text and a TextBlock are rendered as Markdown."""
    return [
        {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]}
        for line in text.splitlines()
        if line.strip()
    ]
