"""A reply while it arrives, before anyone has read meaning into it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from mapae.values import JsonObject


def estimate_tokens(size: int) -> int:
    """From a size in UTF-8 bytes, which follows tokens far better than characters do in Korean."""
    return -(-size // 4)


@dataclass
class DraftCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)


@dataclass
class Draft:
    on_text: Callable[[str], None] = lambda _: None
    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[DraftCall] = field(default_factory=list)
    open_calls: dict[int | None, DraftCall] = field(default_factory=dict)
    signed_blocks: list[JsonObject] = field(default_factory=list)
    finished: bool = False
    cut_off: bool = False
    problem: str = ""
    """The server itself could not read the call that the model wrote."""
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    _pieces: int = 0
    _size: int = 0

    def add(self, to: list[str], piece: str | None) -> None:
        if piece:
            to.append(piece)
            self._pieces += 1
            self._size += len(piece.encode(errors="replace"))
            if to is self.text:
                self.on_text(piece)

    def open_call(self, index: int | None, id: str = "", name: str = "") -> DraftCall:
        call = self.open_calls[index] = DraftCall(id, name)
        self.calls.append(call)
        return call

    @property
    def written(self) -> int:
        """Tokens so far. Servers count them only at the end, and a piece is at least one."""
        return max(self._pieces, estimate_tokens(self._size))
