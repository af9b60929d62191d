"""One run's use of a screen: assesses each action for the gate, performs it, and reports back."""

import asyncio
import base64
import hashlib
import io
import math
from dataclasses import dataclass

from PIL import Image, ImageDraw

from mapae import messages
from mapae.config.contract import Risk
from mapae.sources.screen.actions import ActionParser
from mapae.sources.screen.base import Action, ActionTarget, Mask, Point, Screen, Screenshot
from mapae.tools import Assessment, Context, NeedsReassessment, NoProgress, Output, ToolError
from mapae.user_threads import in_thread
from mapae.values import JsonObject

MAX_UNCHANGED = 4
"""How many actions in a row may leave the screen unchanged. A wait counts as a third."""


@dataclass
class _PendingAction:
    call: str
    action: Action
    target: ActionTarget
    approved: bool
    """Whether the action needs approval. If so, `execute` is reached only once it is approved."""
    begun: bool = False


class Session:
    def __init__(self, screen: Screen, parser: ActionParser) -> None:
        self.screen, self._parser = screen, parser
        self.lock = asyncio.Lock()
        self.size = (1, 1)
        """The size of the last screenshot that the model was given."""
        self.is_done = False
        self._screenshot: Screenshot | None = None
        self._pending: _PendingAction | None = None
        self._last_digest = b""
        self._unchanged = 0.0

    async def assess(
        self, action: Action, context: Context, contract_risk: Risk | None
    ) -> Assessment:
        """Tell the gate the action's risk and what to show on the card.

        `contract_risk` is the risk that the contract sets for every call to this tool, if any.
        """
        pending = self._pending
        if pending and pending.call == context.call and pending.begun:
            if not self.screen.held_requests:
                raise ToolError("This was done once, and is not repeated. Look at the screen.")
            pending.approved = True
            return await self._assessment(
                pending.target, pending.target.state | {"sets off": self.screen.held_requests}, None
            )
        await self.screen.discard_held()  # left by an earlier call that was not approved
        if self._unchanged >= MAX_UNCHANGED and action.kind != "done":
            raise NoProgress("The screen stayed the same after repeated actions.")
        target = await self.screen.inspect(action)
        self._pending = _PendingAction(
            context.call, action, target, approved=target.can_commit or bool(contract_risk)
        )
        if not self._pending.approved:
            return Assessment("read")
        self._screenshot = await self.screen.capture(context.mask)
        return await self._assessment(target, target.state, contract_risk)

    async def execute(self, context: Context) -> Output:
        """Perform the action that was just assessed, and return the new screenshot."""
        pending = self._pending
        if not pending or pending.call != context.call:
            raise ToolError("The screen was used meanwhile, so nothing was done.")
        if not pending.begun:
            if (
                pending.approved
                and (await self.screen.inspect(pending.action)).state != pending.target.state
            ):
                raise ToolError("The screen changed at the last moment, so nothing was done.")
            pending.begun = True  # the retry of a read that timed out only takes a screenshot
            if not (pending.approved or pending.action.is_read_only):
                # A page with a held request cannot be captured.
                self._screenshot = await self.screen.capture(context.mask)
            await asyncio.sleep(pending.action.seconds)
            if pending.action.kind not in ("wait", "look", "done"):
                await self.screen.act(pending.action, pending.target, pending.approved)
        elif pending.approved:
            await self.screen.release_held()
        if self.screen.held_requests:
            raise NeedsReassessment
        self.is_done = pending.action.kind == "done"
        try:
            return await self._observe(pending.action, context.mask)
        except ToolError as error:
            if pending.approved:  # it was done, so it must not be reported as failed
                return Output({"note": f"Done, but the screen cannot be seen. {error}"})
            raise

    async def _observe(self, action: Action, mask: Mask) -> Output:
        screenshot = self._screenshot = await self.screen.capture(mask)
        settings, pointing = self._parser.settings, self._parser.pointing
        cell = 28 if pointing == "qwen2.5-vl" else 32
        size = self.size = _fit_size(screenshot.image.size, cell, settings.max_pixels)
        image = await in_thread(lambda: _encode_png(screenshot.image.resize(size)))
        facts: JsonObject = action.report | screenshot.facts
        digest = hashlib.sha256(f"{image.data}{screenshot.facts.get('page')}".encode()).digest()
        if digest == self._last_digest and action.kind != "done":
            self._unchanged += 1 / 3 if action.kind == "wait" else 1
            facts["unchanged"] = True
        else:
            self._last_digest, self._unchanged = digest, 0
        if pointing == "qwen2.5-vl":
            facts["size"] = list(size)
        return Output(facts or "The screen now.", (image,))

    async def _assessment(
        self, target: ActionTarget, state: JsonObject, contract_risk: Risk | None
    ) -> Assessment:
        screenshot = self._screenshot
        image = (
            await in_thread(lambda: _encode_png(_mark_point(screenshot.image, target.point)))
            if screenshot
            else None
        )
        order = ["write", "sensitive", "critical"]
        risks: list[Risk] = [contract_risk] if contract_risk else []
        if target.can_commit or not contract_risk:
            risks.append(self._parser.settings.commit)
        return Assessment(max(risks, key=order.index), state, image)


def _fit_size(size: tuple[int, int], cell: int, max_pixels: int) -> tuple[int, int]:
    """Round the size to whole cells, so that the model's server does not resize the image again."""
    width, height = (max(1, round(side / cell)) * cell for side in size)
    if width * height > max_pixels:
        shrink = math.sqrt(size[0] * size[1] / max_pixels)
        width, height = (max(1, math.floor(side / shrink / cell)) * cell for side in size)
    return width, height


def _mark_point(image: Image.Image, point: Point | None) -> Image.Image:
    image = image.copy()
    if point:
        centre, radius = (point[0] * image.width, point[1] * image.height), image.width / 40
        draw = ImageDraw.Draw(image)
        draw.circle(centre, radius + 2, outline="white", width=8)
        draw.circle(centre, radius, outline="#ff0000", width=4)
        draw.circle(centre, 2, fill="#ff0000")
    return image


def _encode_png(image: Image.Image) -> messages.Image:
    file = io.BytesIO()
    image.save(file, "PNG")
    return messages.Image(media_type="image/png", data=base64.b64encode(file.getvalue()).decode())
