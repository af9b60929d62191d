"""Builds the screen tools, and keeps a session for each run that uses them."""

import asyncio
from typing import TYPE_CHECKING

from mapae.config import Config
from mapae.config.contract import Contract
from mapae.journal.journal import Journal
from mapae.sources.base import Source
from mapae.sources.screen.actions import ActionParser, ToolDefinition
from mapae.sources.screen.base import Screen
from mapae.tools import Assessment, Context, Tool, ToolError
from mapae.user_threads import in_thread
from mapae.values import Json, JsonObject

if TYPE_CHECKING:
    from mapae.sources.screen.browser.chromium import Browser
    from mapae.sources.screen.session import Session

NO_SCREEN = (
    "This run has no screen open; if it had one, that is gone. Nothing was done. "
    "Take a screenshot to look again."
)


class ScreenSource(Source):
    def __init__(self, name: str, config: Config, journal: Journal | None = None) -> None:
        super().__init__(name, config, journal)
        settings, place = self.settings.screen, ("sources", name, "screen")
        assert settings
        self._screen_settings = settings
        if settings.desktop:
            self.require_extra("desktop", "mss", "pynput", "PIL")
        else:
            self.require_extra("browser", "playwright", "PIL")
        vision_models = [
            model for model, model_settings in config.models.items() if model_settings.vision
        ]
        pointing = settings.pointing or ("qwen3-vl" if vision_models else "tree")
        if not vision_models and (pointing != "tree" or settings.desktop or settings.computer_use):
            raise config.error(place, "this needs a model with `vision: true`.")
        # Check every vision model: a handoff or a fallback can carry a screenshot to any of them.
        for model in vision_models if settings.desktop else ():
            if model not in settings.seen_by:
                problem = "personal data on a desktop cannot be hidden; list the model"
                raise config.error(
                    place, f"{problem} {model!r} under `seen_by` if it may see that."
                )
        self._parser = ActionParser(settings, pointing)
        self.offered = [
            self._build_tool(*entry) for entry in self._parser.tool_definitions().items()
        ]
        self._browser: Browser | None = None
        self._sessions: dict[str, Session] = {}
        self._expiries: dict[str, asyncio.Task[None]] = {}
        self._opening = asyncio.Lock()

    async def release(self, run: str) -> None:
        if (expiry := self._expiries.pop(run, None)) and expiry is not asyncio.current_task():
            expiry.cancel()
        if session := self._sessions.pop(run, None):
            await session.screen.aclose()

    async def aclose(self) -> None:
        for run in list(self._sessions):
            await self.release(run)
        if self._browser:
            await self._browser.aclose()

    def _build_tool(self, name: str, definition: ToolDefinition) -> Tool:
        risk = self.configured_contract(name).risk
        properties = definition.required | definition.optional

        async def assess(arguments: JsonObject, context: Context) -> Assessment:
            session = self._sessions.get(context.run)
            size = session.size if session else (10**6, 10**6)
            action = self._parser.parse(name, arguments, size)
            if not session and action.kind != "look":
                raise ToolError(NO_SCREEN)
            session = session or await self._open(context.run)
            self._reset_expiry(context.run)
            async with session.lock:
                return await session.assess(action, context, None if risk == "read" else risk)

        return Tool(
            name,
            definition.description,
            {"type": "object", "properties": properties, "required": list(definition.required)},
            self._execute,
            contract=Contract(
                risk="read" if definition.is_read_only else "sensitive", same_if=False
            ),
            assess=assess,
        )

    async def _execute(self, arguments: JsonObject, context: Context) -> Json:
        if not (session := self._sessions.get(context.run)):
            raise ToolError(NO_SCREEN)
        self._reset_expiry(context.run)
        async with session.lock:
            output = await session.execute(context)
        if session.is_done:
            await self.release(context.run)
        return output

    async def _open(self, run: str) -> "Session":
        from mapae.sources.screen.session import Session

        async with self._opening:
            if run not in self._sessions:
                if len(self._sessions) >= (
                    1 if self._screen_settings.desktop else self._screen_settings.at_once
                ):
                    raise ToolError(
                        "The screen is in use by other runs. Tell the user to try later."
                    )
                self._sessions[run] = Session(await self._new_screen(), self._parser)
            return self._sessions[run]

    async def _new_screen(self) -> Screen:
        if self._screen_settings.desktop:
            from mapae.sources.screen.desktop import Desktop

            return await in_thread(lambda: Desktop(self._screen_settings.region))
        from mapae.sources.screen.browser.chromium import Browser

        self._browser = self._browser or Browser(self.config, self._screen_settings)
        return await self._browser.open(tree=self._parser.pointing == "tree")

    def _reset_expiry(self, run: str) -> None:
        async def expire() -> None:
            await asyncio.sleep(self._screen_settings.keep.total_seconds())
            await self.release(run)

        if run in self._expiries:
            self._expiries[run].cancel()
        self._expiries[run] = asyncio.create_task(expire())
