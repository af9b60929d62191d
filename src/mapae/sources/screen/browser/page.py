"""One run's browser context as a `Screen`. Actions go to its newest window."""

import asyncio
import json
import time
from collections.abc import Awaitable
from contextlib import suppress
from urllib.parse import urlsplit

from playwright.async_api import BrowserContext, Error, Page

from mapae.config.sources import ScreenConfig
from mapae.sources.screen.base import Action, ActionTarget, Mask, Screen, Screenshot
from mapae.sources.screen.browser import targets
from mapae.sources.screen.browser.accessibility_tree import parse_snapshot
from mapae.sources.screen.browser.redaction import SECRET, redacted_screenshot
from mapae.sources.screen.browser.request_guard import RequestGuard
from mapae.tools import NoReply, ToolError
from mapae.values import Json, JsonObject, map_text

QUIET_SECONDS = 0.15
MAX_SETTLE_SECONDS = 5
MAX_SEND_SECONDS = 3
"""How long to wait for an approved action to send something, as a page may use a timer."""
MAX_REPLY_SECONDS = 60
MAX_WINDOWS = 10


class BrowserScreen(Screen):
    def __init__(self, context: BrowserContext, settings: ScreenConfig, tree: bool) -> None:
        self._context, self._settings, self._tree = context, settings, tree
        self._guard = RequestGuard(settings)
        self._action_task: asyncio.Future[None] | None = None
        self._last_action: object = None
        self._blank_form = ""
        self._late_senders: list[object] = []
        """Actions whose request came too late to be held. Repeating one asks for approval first."""

    @property
    def held_requests(self) -> list[JsonObject]:
        return [self._hide_secrets(held.summary) for held in self._guard.held]

    async def start(self) -> None:
        await self._guard.watch(self._context)
        self._context.on("page", self._on_new_page)
        try:
            reply = await (await self._context.new_page()).goto(self._settings.browser or "")
        except Error as error:
            raise ToolError(f"The page does not open: {error.message.splitlines()[0]}") from None
        if reply and reply.status == 502:  # our proxy puts the cause in the status text
            raise ToolError(f"The page does not open: {reply.status_text}")

    async def capture(self, mask: Mask) -> Screenshot:
        problem = ""
        for _ in range(4):
            try:
                return await self._capture_once(mask)
            except Error as error:  # the page was replaced while it was being read
                problem = error.message.splitlines()[0]
                await asyncio.sleep(0.25)
        raise ToolError(f"The screen cannot be read: {problem}")

    async def inspect(self, action: Action) -> ActionTarget:
        if self._guard.blocked_late_request:
            self._guard.blocked_late_request = False
            self._late_senders.append(self._last_action)
        page, point = self._page, action.point
        width, height = self._size
        if action.ref:
            x, y = await targets.locate_ref(page, action.ref)
            point = x / width, y / height
        if action.is_read_only:
            return ActionTarget(False, point=point)
        element = await targets.find_element(page, point and (point[0] * width, point[1] * height))
        element_info = await targets.describe(element)
        if action.kind == "type":
            targets.check_typing(action, element_info)
        if not point and (box := await element.bounding_box()):
            point = (box["x"] + box["width"] / 2) / width, (box["y"] + box["height"] / 2) / height
        state = self._hide_secrets(targets.card_state(element_info))
        commits = targets.can_commit(action, element_info, self._settings, self._guard.is_safe)
        if self._tree and commits and element_info["submits"] and element_info["blank"]:
            self._reject_blank_form_once(state["digest"])
        return ActionTarget(
            commits or _action_key(action, state) in self._late_senders, state, point
        )

    async def act(self, action: Action, target: ActionTarget, approved: bool) -> None:
        self._guard.approved, self._last_action = approved, _action_key(action, target.state)
        self._guard.reply_lost = self._guard.has_sent = False
        self._guard.unanswered.clear()
        self._action_task = asyncio.ensure_future(self._perform(action, target))
        self._action_task.add_done_callback(lambda done: done.cancelled() or done.exception())
        await self._wait_unless_held(self._wait_until_settled(self._action_task))

    async def release_held(self) -> None:
        self._guard.approved = True
        with self._guard.acting():
            await self._guard.resolve_held(True)
            await self._wait_until_settled(self._action_task or asyncio.sleep(0))

    async def discard_held(self) -> None:
        if self._guard.held and self._action_task:
            self._action_task.cancel()
            await self._guard.resolve_held(False)
            await self._wait_until_settled(asyncio.sleep(0))

    async def aclose(self) -> None:
        with suppress(Error):
            await self.discard_held()
            await self._context.close()

    @property
    def _page(self) -> Page:
        if not self._context.pages:
            raise ToolError("The browser's window is gone.")
        return self._context.pages[-1]

    @property
    def _size(self) -> tuple[int, int]:
        size = self._page.viewport_size
        assert size
        return size["width"], size["height"]

    def _reject_blank_form_once(self, form: str) -> None:
        """Reject only the first attempt, since some forms are meant to be sent empty."""
        if form != self._blank_form:
            self._blank_form = form
            raise ToolError(
                "Not done: the form is empty. Fill it in, or repeat this to send it so."
            )

    async def _on_new_page(self, page: Page) -> None:
        if len(self._context.pages) > MAX_WINDOWS:
            await page.close()

    async def _capture_once(self, mask: Mask) -> Screenshot:
        page = self._page
        # The screenshot comes first, because it teaches masking which values the page's headings
        # mark as personal.
        image = await redacted_screenshot(page, mask, self._settings.secrets.values())
        facts: JsonObject = {"title": await page.title(), "path": urlsplit(page.url).path}
        if self._tree:
            facts["page"] = parse_snapshot(await page.aria_snapshot(mode="ai"))
        if self._guard.notes:
            facts["notes"], self._guard.notes = self._guard.notes, []
        return Screenshot(image, self._hide_secrets(facts))

    async def _perform(self, action: Action, target: ActionTarget) -> None:
        page, (width, height) = self._page, self._size
        fraction_x, fraction_y = target.point or (0.5, 0.5)
        x, y = fraction_x * width, fraction_y * height
        if action.kind == "click":
            await page.mouse.click(x, y, button=action.button, click_count=action.clicks)
        elif action.kind == "key":
            await page.keyboard.press("+".join(action.keys))
        elif action.kind == "type":
            field = await targets.find_element(page, (x, y) if action.point or action.ref else None)
            await targets.fill_field(page, field, action.text)
        else:
            if action.kind == "drag":
                await page.mouse.down()
            await page.mouse.move(x, y)
            if action.kind == "drag":
                await page.mouse.up()
            elif action.kind == "scroll":
                await page.mouse.wheel(action.scroll_by[0] * width, action.scroll_by[1] * height)

    async def _wait_until_settled(self, action_task: Awaitable[None]) -> None:
        """Wait for the action and its requests. Raise `NoReply` if an approved one has no reply."""
        try:
            await asyncio.shield(action_task)
        except Error as error:
            if "closed" not in error.message:  # a pop-up that closes itself has done its work
                raise RuntimeError(self._hide_secrets(error.message.splitlines()[0])) from None
        with suppress(Error, ToolError):
            await self._page.evaluate("new Promise((ready) => setTimeout(ready, 50))")
        guard, acted = self._guard, time.monotonic()
        while guard.approved and not guard.has_sent and time.monotonic() < acted + MAX_SEND_SECONDS:
            await asyncio.sleep(0.03)
        began = quiet_since = time.monotonic()
        while time.monotonic() < min(quiet_since + QUIET_SECONDS, began + MAX_SETTLE_SECONDS):
            await asyncio.sleep(0.03)
            quiet_since = time.monotonic() if guard.loading else quiet_since
            if guard.approved and guard.unanswered and time.monotonic() < acted + MAX_REPLY_SECONDS:
                began = quiet_since = time.monotonic()  # keep waiting for the reply to a change
        guard.loading.clear()
        if guard.approved and (guard.reply_lost or guard.unanswered):
            raise NoReply("The page sent its request, and the reply was lost or a server error.")

    async def _wait_unless_held(self, settling: Awaitable[None]) -> None:
        waits = [
            asyncio.ensure_future(settling),
            asyncio.ensure_future(self._guard.has_held.wait()),
        ]
        try:
            with self._guard.acting():
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
                if self._guard.held:
                    await asyncio.sleep(QUIET_SECONDS)  # collect other requests of the same action
                else:
                    waits[0].result()
        finally:
            for wait in waits:
                wait.cancel()

    def _hide_secrets(self, value: Json) -> Json:
        def scrub(text: str) -> str:
            for secret in self._settings.secrets.values():
                text = text.replace(secret, SECRET).replace(json.dumps(secret)[1:-1], SECRET)
            return text

        return map_text(value, scrub)


def _action_key(action: Action, state: JsonObject) -> tuple[str, tuple[str, ...], str]:
    return action.kind, action.keys, state.get("target", "")
