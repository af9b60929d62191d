"""The Slack app, over Socket Mode or the Events API."""

import asyncio
import html
import logging
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from aiohttp import ClientError
from fastapi import FastAPI, Request, Response
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.adapter.starlette.async_handler import AsyncSlackRequestHandler
from slack_bolt.async_app import AsyncApp
from slack_bolt.authorization import AuthorizeResult
from slack_sdk.web.async_client import AsyncWebClient

from mapae import network
from mapae.config.server import SlackConfig
from mapae.gate.approvals.decisions import MAX_COMMENT_LENGTH
from mapae.server.chat.handler import ChatHandler
from mapae.server.chat.posts import Post
from mapae.server.state import AppState
from mapae.values import JsonObject

# A section holds 3,000 characters. Split at a line end if possible, never inside an HTML entity.
_SECTION = re.compile(r".{1,2900}(?:\n|\Z)|.{1,2900}(?<!&)(?<!&\w)(?<!&\w\w)(?<!&amp)", re.DOTALL)

logger = logging.getLogger("slack_bolt")


def mount(app: FastAPI, app_state: AppState, settings: SlackConfig) -> None:
    url = settings.api_url.rstrip("/") + "/"
    route = network.route(app_state.config, url)
    client = AsyncWebClient(base_url=url, timeout=10, ssl=route.tls)
    # Set after construction, or the SDK would fall back on the proxy environment variables.
    client.proxy = route.proxy
    chat = ChatHandler(app_state, "slack", settings, partial(_send, client, settings.bot_token))
    bolt = _build_bolt_app(chat, client, settings)
    if settings.app_token:
        app_state.jobs.append(partial(_run_socket_mode, bolt, settings.app_token))
        return

    @app.post("/slack/events", include_in_schema=False)
    async def events(request: Request) -> Response:
        return await AsyncSlackRequestHandler(bolt).handle(request)


def _build_bolt_app(chat: ChatHandler, client: AsyncWebClient, settings: SlackConfig) -> AsyncApp:
    async def authorize() -> AuthorizeResult:
        """Bolt's default would call Slack through a client that ignores `network`."""
        return AuthorizeResult(enterprise_id=None, team_id=None, bot_token=settings.bot_token)

    bolt = AsyncApp(
        name="mapae",
        client=client,
        authorize=authorize,
        signing_secret=settings.signing_secret,
        request_verification_enabled=bool(settings.signing_secret),
        ignoring_self_events_enabled=False,
        process_before_response=True,
        logger=logger,
    )

    @bolt.event("app_mention")
    @bolt.event("message")
    async def on_message(event: JsonObject) -> None:
        is_private = event.get("channel_type") == "im"
        is_for_us = is_private or event["type"] == "app_mention"
        # Ignore edits, joins and anything posted by an app, even under a person's name.
        is_typed = event.get("subtype") in (None, "thread_broadcast", "file_share")
        if is_for_us and is_typed and "user" in event and not event.get("bot_id"):
            channel, thread = event["channel"], event.get("thread_ts") or event["ts"]
            id, text = f"{channel} {event['ts']}", _strip_markup(event.get("text", ""))
            reply_thread = thread if is_private else ""
            await chat.on_message(event["user"], id, text, f"{channel} {thread}", reply_thread)

    @bolt.action(re.compile(".*"))
    async def on_button(ack: Callable[[], Awaitable[Any]], body: JsonObject) -> None:
        await ack()
        if value := body["actions"][0].get("value"):  # a link button has no value
            message = body.get("message", {})
            typed = body.get("state", {}).get("values", {}).get("comment", {}).get("comment", {})
            comment, thread = typed.get("value") or "", message.get("thread_ts", "")
            await chat.on_button(body["user"]["id"], value, comment, thread)

    return bolt


async def _run_socket_mode(bolt: AsyncApp, token: str) -> None:
    handler = AsyncSocketModeHandler(bolt, token)
    handler.client.proxy = bolt.client.proxy
    try:
        await handler.client.connect()  # type: ignore[no-untyped-call]
        await asyncio.Future()
    finally:
        await handler.client.close()  # type: ignore[no-untyped-call]


def _strip_markup(text: str) -> str:
    """Undo Slack's markup of links and phone numbers, such as <tel:01023456789|010-2345-6789>."""
    text = re.sub(r"^\s*<@\w+>", "", text)
    text = re.sub(r"<(?:tel|mailto):[^<>|]*\|([^<>]*)>", r"\1", text)
    return html.unescape(re.sub(r"<([^<>|]*)(?:\|[^<>]*)?>", r"\1", text)).strip()


async def _send(client: AsyncWebClient, token: str, account: str, thread: str, post: Post) -> None:
    answer, summary = _sections(post.text), _sections(post.summary)
    blocks: list[JsonObject] = [*answer, {"type": "divider"}, *summary] if summary else [*answer]
    blocks += [_text_box(post.comment_label)] if post.comment_label else []
    buttons = [_button(label, value=value) for label, value in post.buttons.items()]
    buttons += [_button(post.link[0], url=post.link[1])] if post.link else []
    blocks += [{"type": "actions", "elements": buttons}] if buttons else []
    try:
        await client.chat_postMessage(
            token=token,
            channel=account,  # a member id addresses their private chat with the app
            thread_ts=thread or None,
            text="\n\n".join(part["text"]["text"] for part in answer[:1] + summary[:1]),
            blocks=blocks,
            mrkdwn=False,
            parse="none",
            unfurl_links=False,
            unfurl_media=False,
        )
    except ClientError as error:  # its message quotes the headers and the proxy's URL
        raise ConnectionError(type(error).__name__) from None


def _sections(text: str) -> list[JsonObject]:
    parts = _SECTION.findall(html.escape(text, quote=False))
    return [{"type": "section", "text": _plain(part)} for part in parts if part.strip()]


def _plain(text: str) -> JsonObject:
    return {"type": "plain_text", "text": text, "emoji": False}


def _text_box(label: str) -> JsonObject:
    element = {"type": "plain_text_input", "action_id": "comment", "max_length": MAX_COMMENT_LENGTH}
    block = {"type": "input", "block_id": "comment", "optional": True}
    return block | {"label": _plain(label), "element": element}


def _button(label: str, **target: str) -> JsonObject:
    return {"type": "button", "text": _plain(label), "action_id": label, **target}
