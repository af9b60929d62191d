"""A screen as a source."""

from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mapae.config.base import Duration, Section

Page = Annotated[str, Field(pattern=r"^https?://[\w.\[\]:-]+([/?#]\S*)?$")]
Pixels = Annotated[int, Field(ge=64, le=8192)]
Pointing = Literal["qwen3-vl", "qwen2.5-vl", "tree"]


class ScreenConfig(Section):
    browser: Page | None = None
    """The page on which each run's browser opens."""
    origins: list[Page] = []
    """Further origins that the browser may reach, such as the sign-in server."""
    chromium: str = ""
    """The browser's program. By default the one on the PATH, or else Playwright's own."""
    size: list[Pixels] = Field([1280, 800], min_length=2, max_length=2)
    """The browser's width and height, in CSS pixels."""
    scale: float = Field(1, ge=0.5, le=4)
    """The browser's device pixels for each CSS pixel."""
    commit_words: list[Annotated[str, Field(min_length=1)]] = []
    """Further labels of controls that can commit."""
    safe_paths: list[Annotated[str, Field(pattern=r"^/")]] = []
    """Exact paths to which a form or a POST changes nothing, such as a search."""
    desktop: bool = False
    """Use this machine's main display."""
    region: list[Annotated[int, Field(ge=0)]] | None = Field(None, min_length=4, max_length=4)
    """The part of the desktop to use: left, top, width and height."""
    seen_by: list[str] = []
    """The models that may see the desktop, where personal data cannot be covered."""
    pointing: Pointing | None = None
    """`qwen3-vl`, `qwen2.5-vl` or `tree`. By default the first, or `tree` with no vision model."""
    computer_use: bool = False
    """Offer the actions as Qwen's one `computer_use` tool."""
    max_pixels: int = Field(1_300_000, ge=10_000, le=12_000_000)
    """A larger screenshot is scaled down. Keep it within the model server's own bound."""
    commit: Literal["write", "sensitive", "critical"] = "sensitive"
    """The risk of an action that can commit."""
    secrets: dict[str, Annotated[str, Field(min_length=1)]] = Field({}, repr=False)
    """Passwords by name. The model sees only the names."""
    keep: Duration = timedelta(minutes=15)
    """How long a run's screen is kept without an action."""
    at_once: int = Field(10, ge=1)
    """How many runs may have a browser open."""

    @model_validator(mode="after")
    def _one_screen(self) -> Self:
        if bool(self.browser) == self.desktop:
            raise ValueError("give either `browser` or `desktop: true`")
        if self.pointing == "tree" and (self.desktop or self.computer_use):
            raise ValueError("`pointing: tree` goes with neither `desktop` nor `computer_use`")
        return self
