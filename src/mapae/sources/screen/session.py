"""One run at one screen: what the gate is told before an action, and the model after it."""

import asyncio
import base64
import hashlib
import io
import math
from dataclasses import dataclass

from PIL import Image, ImageDraw

from mapae import messages
from mapae.config.contract import Risk
from mapae.sources.python.functions import in_thread
from mapae.sources.screen.actions import Actions
from mapae.sources.screen.base import Action, Aim, Mask, Point, Screen, View
from mapae.tools import Assessment, Context, NeedsReassessment, NoProgress, Output, ToolError
from mapae.values import JsonObject

MAX_UNCHANGED = 4
"""Actions in a row after which the screen is the same. Waits have three times as many."""


@dataclass
class _Plan:
    call: str
    action: Action
    aim: Aim
    approved: bool
    """Execution only follows a plan that commits once the gate has let it pass."""
    begun: bool = False


class Session:
    def __init__(self, screen: Screen, actions: Actions) -> None:
        self.screen, self._actions = screen, actions
        self.lock = asyncio.Lock()
        self.size = (1, 1)
        """Of the last screenshot that the model was given."""
        self.is_done = False
        self._view: View | None = None
        self._plan: _Plan | None = None
        self._seen = b""
        self._unchanged = 0.0

    async def assess(self, action: Action, context: Context, always: Risk | None) -> Assessment:
        """`always` is the risk that the tool's contract gives every one of its calls."""
        plan = self._plan
        if plan and plan.call == context.call and plan.begun:
            if not self.screen.held:
                raise ToolError("This was done once, and is not repeated. Look at the screen.")
            plan.approved = True
            return await self._card(plan.aim, plan.aim.state | {"sets off": self.screen.held}, None)
        await self.screen.drop()  # an earlier call's, which was not approved
        if self._unchanged >= MAX_UNCHANGED and action.kind != "done":
            raise NoProgress("The screen stayed the same after repeated actions.")
        aim = await self.screen.aim(action)
        self._plan = _Plan(context.call, action, aim, approved=aim.commits or bool(always))
        if not self._plan.approved:
            return Assessment("read")
        self._view = await self.screen.look(context.mask)
        return await self._card(aim, aim.state, always)

    async def execute(self, context: Context) -> Output:
        plan = self._plan
        if not plan or plan.call != context.call:
            raise ToolError("The screen was used meanwhile, so nothing was done.")
        if not plan.begun:
            if plan.approved and (await self.screen.aim(plan.action)).state != plan.aim.state:
                raise ToolError("The screen changed at the last moment, so nothing was done.")
            plan.begun = True  # a second try at a read that timed out only looks
            if not (plan.approved or plan.action.only_looks):
                self._view = await self.screen.look(context.mask)  # a held page cannot be seen
            await asyncio.sleep(plan.action.seconds)
            if plan.action.kind not in ("wait", "look", "done"):
                await self.screen.act(plan.action, plan.aim, plan.approved)
        elif plan.approved:
            await self.screen.let_go()
        if self.screen.held:
            raise NeedsReassessment
        self.is_done = plan.action.kind == "done"
        try:
            return await self._observe(plan.action, context.mask)
        except ToolError as error:
            if plan.approved:  # it was done, so it must not be called failed
                return Output({"note": f"Done, but the screen cannot be seen. {error}"})
            raise

    async def _observe(self, action: Action, mask: Mask) -> Output:
        view = self._view = await self.screen.look(mask)
        settings, pointing = self._actions.settings, self._actions.pointing
        cell = 28 if pointing == "qwen2.5-vl" else 32
        size = self.size = fitted(view.picture.size, cell, settings.max_pixels)
        image = await in_thread(lambda: encoded(view.picture.resize(size)))
        facts: JsonObject = action.report | view.facts
        seen = hashlib.sha256(f"{image.data}{view.facts.get('page')}".encode()).digest()
        if seen == self._seen and action.kind != "done":
            self._unchanged += 1 / 3 if action.kind == "wait" else 1
            facts["unchanged"] = True
        else:
            self._seen, self._unchanged = seen, 0
        if pointing == "qwen2.5-vl":
            facts["size"] = list(size)
        return Output(facts or "The screen now.", (image,))

    async def _card(self, aim: Aim, state: JsonObject, always: Risk | None) -> Assessment:
        view = self._view
        image = await in_thread(lambda: encoded(marked(view.picture, aim.point))) if view else None
        order = ["write", "sensitive", "critical"]
        risks: list[Risk] = [always] if always else []
        if aim.commits or not always:
            risks.append(self._actions.settings.commit)
        return Assessment(max(risks, key=order.index), state, image)


def fitted(size: tuple[int, int], cell: int, most: int) -> tuple[int, int]:
    """Whole cells, so that the model's server has nothing left to resize."""
    width, height = (max(1, round(side / cell)) * cell for side in size)
    if width * height > most:
        shrink = math.sqrt(size[0] * size[1] / most)
        width, height = (max(1, math.floor(side / shrink / cell)) * cell for side in size)
    return width, height


def marked(picture: Image.Image, point: Point | None) -> Image.Image:
    picture = picture.copy()
    if point:
        centre, radius = (point[0] * picture.width, point[1] * picture.height), picture.width / 40
        pen = ImageDraw.Draw(picture)
        pen.circle(centre, radius + 2, outline="white", width=8)
        pen.circle(centre, radius, outline="#ff0000", width=4)
        pen.circle(centre, 2, fill="#ff0000")
    return picture


def encoded(picture: Image.Image) -> messages.Image:
    file = io.BytesIO()
    picture.save(file, "PNG")
    return messages.Image(media_type="image/png", data=base64.b64encode(file.getvalue()).decode())
