"""What a search gives."""

from typing import Literal

from mapae.knowledge.splitting import Piece
from mapae.messages import Frozen, JsonObject

NOTHING_FOUND = "Nothing in the documents matches. Say so, or search with other words."


class Results(Frozen):
    tier: Literal["hybrid", "keywords", "contents"]
    hits: list[Piece] = []
    reranked: bool = False
    contents: list[str] = []
    """In place of hits: what the documents are about."""
    faults: list[str] = []
    """Why a better tier was not used."""

    def for_model(self) -> JsonObject:
        """As few tokens as will do."""
        if not self.hits:
            return {"tier": self.tier, "message": NOTHING_FOUND, "contents": self.contents}
        return {"tier": self.tier, "passages": [_passage(piece) for piece in self.hits]}


def _passage(piece: Piece) -> JsonObject:
    fields = piece.model_dump(include={"source", "title", "section", "page", "text"})
    fields["title"] = "" if piece.title in piece.source else piece.title
    return {name: value for name, value in fields.items() if value}
