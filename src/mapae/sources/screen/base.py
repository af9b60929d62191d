"""What the browser and the desktop have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from mapae.values import Json, JsonObject

if TYPE_CHECKING:
    from PIL.Image import Image

Point = tuple[float, float]
"""As shares of the screen's width and height, so that no scale can get between."""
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
    """Held together, by their names in a browser."""
    by: Point = (0, 0)
    """Screens to scroll, rightwards and downwards."""
    seconds: float = 0
    report: JsonObject = field(default_factory=dict)

    @property
    def only_looks(self) -> bool:
        return self.kind in ("scroll", "move", "wait", "look", "done")


@dataclass(frozen=True)
class Aim:
    """What an action would hit."""

    commits: bool
    state: JsonObject = field(default_factory=dict)
    """For the card. An approval is for exactly this."""
    point: Point | None = None


@dataclass(frozen=True)
class View:
    picture: "Image"
    facts: JsonObject = field(default_factory=dict)


class Screen(ABC):
    """One run's screen."""

    @property
    def held(self) -> list[JsonObject]:
        """What the last action set off without approval. It waits for `let_go` or `drop`."""
        return []

    @abstractmethod
    async def look(self, mask: Mask) -> View: ...

    @abstractmethod
    async def aim(self, action: Action) -> Aim:
        """Changes nothing. Raises ToolError if the action makes no sense here."""

    @abstractmethod
    async def act(self, action: Action, aim: Aim, approved: bool) -> None:
        """Returns when the screen has settled, or as soon as something is held."""

    async def let_go(self) -> None:
        return

    async def drop(self) -> None:
        return

    async def aclose(self) -> None:
        return
