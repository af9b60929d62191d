"""One run's browser context. The newest of its windows is the screen."""

import asyncio
import json
import time
from collections.abc import Awaitable
from contextlib import suppress
from urllib.parse import urlsplit

from playwright.async_api import BrowserContext, Error, Page

from mapae.config.sources import ScreenConfig
from mapae.sources.screen.base import Action, Aim, Mask, Screen, View
from mapae.sources.screen.browser import targets
from mapae.sources.screen.browser.accessibility_tree import outline
from mapae.sources.screen.browser.redaction import SECRET, covered_picture
from mapae.sources.screen.browser.request_guard import RequestGuard
from mapae.tools import NoReply, ToolError
from mapae.values import Json, JsonObject, map_text

QUIET_SECONDS = 0.15
MAX_SETTLE_SECONDS = 5
MAX_SEND_SECONDS = 3
"""How long an approved action that has sent nothing is watched: a page may send on a timer."""
MAX_REPLY_SECONDS = 60
MAX_WINDOWS = 10


class Tabs(Screen):
    def __init__(self, context: BrowserContext, settings: ScreenConfig, tree: bool) -> None:
        self._context, self._settings, self._tree = context, settings, tree
        self._guard = RequestGuard(settings)
        self._doing: asyncio.Future[None] | None = None
        self._last: object = None
        self._blank_form = ""
        self._suspects: list[object] = []
        """Actions after which the page tried to send something, too late for it to be held."""

    @property
    def held(self) -> list[JsonObject]:
        return [self._scrubbed(held.about) for held in self._guard.held]

    async def start(self) -> None:
        await self._guard.watch(self._context)
        self._context.on("page", self._opened)
        try:
            reply = await (await self._context.new_page()).goto(self._settings.browser or "")
        except Error as error:
            raise ToolError(f"The page does not open: {error.message.splitlines()[0]}") from None
        if reply and reply.status == 502:  # where the relay says why
            raise ToolError(f"The page does not open: {reply.status_text}")

    async def look(self, mask: Mask) -> View:
        problem = ""
        for _ in range(4):
            try:
                return await self._view(mask)
            except Error as error:  # the page was replaced while it was being read
                problem = error.message.splitlines()[0]
                await asyncio.sleep(0.25)
        raise ToolError(f"The screen cannot be read: {problem}")

    async def aim(self, action: Action) -> Aim:
        if self._guard.stopped_one:
            self._guard.stopped_one = False
            self._suspects.append(self._last)
        page, point = self._page, action.point
        width, height = self._size
        if action.ref:
            x, y = await targets.by_ref(page, action.ref)
            point = x / width, y / height
        if action.only_looks:
            return Aim(False, point=point)
        element = await targets.find(page, point and (point[0] * width, point[1] * height))
        target = await targets.describe(element)
        if action.kind == "type":
            targets.check_typing(action, target)
        if not point and (box := await element.bounding_box()):
            point = (box["x"] + box["width"] / 2) / width, (box["y"] + box["height"] / 2) / height
        state = self._scrubbed(targets.state(target))
        commits = targets.can_commit(action, target, self._settings, self._guard.is_safe)
        if self._tree and commits and target["submits"] and target["blank"]:
            self._warn_of_blank(state["digest"])
        return Aim(commits or _identity(action, state) in self._suspects, state, point)

    async def act(self, action: Action, aim: Aim, approved: bool) -> None:
        self._guard.approved, self._last = approved, _identity(action, aim.state)
        self._guard.lost = self._guard.sent = False
        self._guard.unanswered.clear()
        self._doing = asyncio.ensure_future(self._perform(action, aim))
        self._doing.add_done_callback(lambda done: done.cancelled() or done.exception())
        await self._until_held(self._settled(self._doing))

    async def let_go(self) -> None:
        self._guard.approved = True
        with self._guard.acting():
            await self._guard.settle_held(True)
            await self._settled(self._doing or asyncio.sleep(0))

    async def drop(self) -> None:
        if self._guard.held and self._doing:
            self._doing.cancel()
            await self._guard.settle_held(False)
            await self._settled(asyncio.sleep(0))

    async def aclose(self) -> None:
        with suppress(Error):
            await self.drop()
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

    def _warn_of_blank(self, form: str) -> None:
        """Once, since some forms are meant to be sent empty."""
        if form != self._blank_form:
            self._blank_form = form
            raise ToolError(
                "Not done: the form is empty. Fill it in, or repeat this to send it so."
            )

    async def _opened(self, page: Page) -> None:
        if len(self._context.pages) > MAX_WINDOWS:
            await page.close()

    async def _view(self, mask: Mask) -> View:
        page = self._page
        # First, since it teaches the masking which values the page's headings call personal.
        picture = await covered_picture(page, mask, self._settings.secrets.values())
        facts: JsonObject = {"title": await page.title(), "path": urlsplit(page.url).path}
        if self._tree:
            facts["page"] = outline(await page.aria_snapshot(mode="ai"))
        if self._guard.notes:
            facts["notes"], self._guard.notes = self._guard.notes, []
        return View(picture, self._scrubbed(facts))

    async def _perform(self, action: Action, aim: Aim) -> None:
        page, (width, height) = self._page, self._size
        share_x, share_y = aim.point or (0.5, 0.5)
        x, y = share_x * width, share_y * height
        if action.kind == "click":
            await page.mouse.click(x, y, button=action.button, click_count=action.clicks)
        elif action.kind == "key":
            await page.keyboard.press("+".join(action.keys))
        elif action.kind == "type":
            field = await targets.find(page, (x, y) if action.point or action.ref else None)
            await targets.enter(page, field, action.text)
        else:
            if action.kind == "drag":
                await page.mouse.down()
            await page.mouse.move(x, y)
            if action.kind == "drag":
                await page.mouse.up()
            elif action.kind == "scroll":
                await page.mouse.wheel(action.by[0] * width, action.by[1] * height)

    async def _settled(self, doing: Awaitable[None]) -> None:
        try:
            await asyncio.shield(doing)
        except Error as error:
            if "closed" not in error.message:  # a pop-up that closes itself has done its work
                raise RuntimeError(self._scrubbed(error.message.splitlines()[0])) from None
        with suppress(Error, ToolError):
            await self._page.evaluate("new Promise((ready) => setTimeout(ready, 50))")
        guard, acted = self._guard, time.monotonic()
        while guard.approved and not guard.sent and time.monotonic() < acted + MAX_SEND_SECONDS:
            await asyncio.sleep(0.03)
        began = quiet_since = time.monotonic()
        while time.monotonic() < min(quiet_since + QUIET_SECONDS, began + MAX_SETTLE_SECONDS):
            await asyncio.sleep(0.03)
            quiet_since = time.monotonic() if guard.loading else quiet_since
            if guard.approved and guard.unanswered and time.monotonic() < acted + MAX_REPLY_SECONDS:
                began = quiet_since = time.monotonic()  # a change has no outcome before its reply
        guard.loading.clear()
        if guard.approved and (guard.lost or guard.unanswered):
            raise NoReply("The page sent its request, and the reply was lost or a server error.")

    async def _until_held(self, settling: Awaitable[None]) -> None:
        waits = [asyncio.ensure_future(settling), asyncio.ensure_future(self._guard.holding.wait())]
        try:
            with self._guard.acting():
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
                if self._guard.held:
                    await asyncio.sleep(QUIET_SECONDS)  # for others that the same action sets off
                else:
                    waits[0].result()
        finally:
            for wait in waits:
                wait.cancel()

    def _scrubbed(self, value: Json) -> Json:
        def scrub(text: str) -> str:
            for secret in self._settings.secrets.values():
                text = text.replace(secret, SECRET).replace(json.dumps(secret)[1:-1], SECRET)
            return text

        return map_text(value, scrub)


def _identity(action: Action, state: JsonObject) -> tuple[str, tuple[str, ...], str]:
    return action.kind, action.keys, state.get("target", "")
