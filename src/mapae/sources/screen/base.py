"""The `Screen` interface and the action types that the browser and the desktop share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from mapae.values import Json, JsonObject

if TYPE_CHECKING:
    from PIL.Image import Image

Point = tuple[float, float]
"""A position as fractions of the screen's width and height, so that scaling cannot affect it."""
Mask = Callable[[Json], Json]


@dataclass(frozen=True)
class Action:
    kind: Literal["click", "type", "key", "scroll", "move", "drag", "wait", "look", "done"]
    point: Point | None = None
    ref: str = ""
    button: Literal["left", "right", "middle"] = "left"
    clicks: int = 1
    text: str = field(default="", repr=False)
    is_secret: bool = False
    keys: tuple[str, ...] = ()
    """The keys to press together, by their browser names."""
    scroll_by: Point = (0, 0)
    """How far to scroll, in screens to the right and down."""
    seconds: float = 0
    report: JsonObject = field(default_factory=dict)

    @property
    def is_read_only(self) -> bool:
        return self.kind in ("scroll", "move", "wait", "look", "done")


@dataclass(frozen=True)
class ActionTarget:
    """What an action would hit, and whether it can commit a change."""

    can_commit: bool
    state: JsonObject = field(default_factory=dict)
    """What the approval card shows. An approval is valid only for this exact state."""
    point: Point | None = None


@dataclass(frozen=True)
class Screenshot:
    image: "Image"
    facts: JsonObject = field(default_factory=dict)


class Screen(ABC):
    """One run's screen."""

    @property
    def held_requests(self) -> list[JsonObject]:
        """The requests and dialogs that the last action triggered without approval.

        They wait for `release_held` or `discard_held`.
        """
        return []

    @abstractmethod
    async def capture(self, mask: Mask) -> Screenshot:
        """Take a screenshot, hiding the personal data that `mask` finds where that is possible."""

    @abstractmethod
    async def inspect(self, action: Action) -> ActionTarget:
        """Find the action's target without acting. Raise `ToolError` if the action is invalid."""

    @abstractmethod
    async def act(self, action: Action, target: ActionTarget, approved: bool) -> None:
        """Perform the action. Return when the screen has settled or a request is held."""

    async def release_held(self) -> None:
        return

    async def discard_held(self) -> None:
        return

    async def aclose(self) -> None:
        return
