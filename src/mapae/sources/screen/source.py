"""The screen's tools, and a session for each run that uses them."""

import asyncio
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from mapae.config import Config
from mapae.config.contract import Contract
from mapae.messages import Json, JsonObject
from mapae.sources.screen.actions import Actions, Offered
from mapae.sources.screen.base import Screens
from mapae.tools import Assessment, Context, Tool, ToolError

if TYPE_CHECKING:
    from mapae.sources.screen.session import Session

GONE = (
    "This run has no screen open; if it had one, that is gone. Nothing was done. "
    "Take a screenshot to look again."
)
_EXTRAS = {"browser": ("playwright", "PIL"), "desktop": ("mss", "pynput", "PIL")}


class ScreenSource:
    def __init__(self, name: str, config: Config, journal: object = None) -> None:
        settings, place = config.sources[name].screen, ("sources", name, "screen")
        assert settings
        self._name, self._config, self._settings = name, config, settings
        self._kind = "desktop" if settings.desktop else "browser"
        if not all(map(find_spec, _EXTRAS[self._kind])):
            raise config.error(place, f"this needs `pip install 'mapae[{self._kind}]'`.")
        seeing = [model for model, about in config.models.items() if about.vision]
        pointing = settings.pointing or ("qwen3-vl" if seeing else "tree")
        if not seeing and (pointing != "tree" or settings.desktop or settings.computer_use):
            raise config.error(place, "this needs a model with `vision: true`.")
        # Any of them, since a handoff or a fallback can carry a picture to another model.
        for model in seeing if settings.desktop else ():
            if model not in settings.seen_by:
                problem = "personal data on a desktop cannot be covered; list the model"
                raise config.error(
                    place, f"{problem} {model!r} under `seen_by` if it may see that."
                )
        self._actions = Actions(settings, pointing)
        self._tools = [self._tool(*entry) for entry in self._actions.offered().items()]
        self._screens: Screens | None = None
        self._sessions: dict[str, Session] = {}
        self._expiries: dict[str, asyncio.Task[None]] = {}
        self._opening = asyncio.Lock()

    async def tools(self) -> Sequence[Tool]:
        return self._tools

    async def release(self, run: str) -> None:
        if (expiry := self._expiries.pop(run, None)) and expiry is not asyncio.current_task():
            expiry.cancel()
        if session := self._sessions.pop(run, None):
            await session.screen.aclose()

    async def aclose(self) -> None:
        for run in list(self._sessions):
            await self.release(run)
        if self._screens:
            await self._screens.aclose()

    def _tool(self, name: str, offered: Offered) -> Tool:
        settings = self._config.sources[self._name]
        stated = self._config.tools.get(settings.prefix + name, Contract()).risk
        properties = offered.required | offered.optional

        async def assess(arguments: JsonObject, context: Context) -> Assessment:
            session = self._sessions.get(context.run)
            action = offered.read(arguments, session.size if session else (10**6, 10**6))
            if not session and action.kind != "look":
                raise ToolError(GONE)
            session = session or await self._open(context.run)
            self._keep(context.run)
            async with session.lock:
                return await session.assess(action, context, None if stated == "read" else stated)

        return Tool(
            name,
            offered.description,
            {"type": "object", "properties": properties, "required": list(offered.required)},
            partial(self._execute, offered),
            contract=Contract(risk="read" if offered.only_looks else "sensitive", same_if=False),
            assess=assess,
        )

    async def _execute(self, offered: Offered, arguments: JsonObject, context: Context) -> Json:
        if not (session := self._sessions.get(context.run)):
            raise ToolError(GONE)
        self._keep(context.run)
        async with session.lock:
            output = await session.execute(context)
        if offered.read(arguments, session.size).kind == "done":
            await self.release(context.run)
        return output

    async def _open(self, run: str) -> "Session":
        from mapae.sources.screen.session import Session

        async with self._opening:
            if run not in self._sessions:
                if len(self._sessions) >= (1 if self._settings.desktop else self._settings.at_once):
                    raise ToolError(
                        "The screen is in use by other runs. Tell the user to try later."
                    )
                kind = f"mapae.sources.screen.{self._kind}:{self._kind.title()}"
                self._screens = self._screens or resolve_name(kind)(self._actions)
                self._sessions[run] = Session(await self._screens.open(), self._actions)
            return self._sessions[run]

    def _keep(self, run: str) -> None:
        async def expire() -> None:
            await asyncio.sleep(self._settings.keep.total_seconds())
            await self.release(run)

        if run in self._expiries:
            self._expiries[run].cancel()
        self._expiries[run] = asyncio.create_task(expire())
