"""The value types in events' fields: cards, receipts, citations and stored prompts."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Literal, Self

from pydantic import Field

from mapae.errors import Cause
from mapae.messages import Image, Message, ToolSpec
from mapae.values import Frozen, Json, JsonObject, literal

Status = Literal["ok", "invalid", "denied", "failed", "unknown"]
CallState = (
    Status
    | Literal["waiting", "paused", "config", "question", "running"]
    | Literal["approval", "confirmation", "returned", "approved", "held"]
    | Literal["declined", "withdrawn", "expired", "refused", "cancelled"]
    | Literal["disputed", "not_done", "repeat", "sent_back"]
)
"""A call's status, made precise for people. docs/console.md explains each value."""
Stage = Literal[
    "",
    "listed",
    "complete",
    "valid",
    "allowed",
    "provenance",
    "repeat",
    "cap",
    "approval",
    "batch",
    "loop",
    "guess",
    "check",
    "read",
    "execute",
    "internal",
    "reconcile",
    "person",
    "ended",
    "restore",
]
"""What decided a result's status. docs/troubleshooting.md explains each value."""
Doubt = Literal["action", "record", "amount", "condition", "unchecked"]
"""The part of a change that may not match the request, or `unchecked` if the check gave no verdict.
"""
SENT_BACK = ("guess", "check")
"""The `stage` values of calls that steering sent back to the model."""


ATTACHMENT = "attachment"
"""The source of a note about an attached file."""


class Note(Frozen):
    """Text that reaches the model before the request: the date, memories, a client's history."""

    source: str
    text: str
    trusted: bool = False
    images: tuple[Image, ...] = Field((), exclude_if=lambda images: not images)


class AttachedFile(Frozen):
    """A file that came with a message."""

    name: str
    """Its name, with personal data redacted."""
    size: int
    sha256: str


class Origin(Frozen):
    """One value on a card, and where it came from."""

    field: str
    value: Json
    source: Literal["user", "tool", "note", "bound", "default", "model"]
    name: str = ""
    """The name of the tool or note."""
    call: str = ""
    guess: bool = False
    """An identifier or amount that nobody gave, or that was given as another kind of value."""
    record: JsonObject | None = None
    """For an identifier: the record of a tool's result that it came from."""


class EarlierChange(Frozen):
    """An earlier, related change that the approver should know about."""

    call: str = ""
    user: str = ""
    at: datetime | None = None
    status: str = ""
    same_run: bool = False
    arguments: Json = None


class SentCall(Frozen):
    """A call to a reshaped tool as its source receives it, with placeholders for personal data."""

    tool: str
    arguments: JsonObject

    @property
    def text(self) -> str:
        return f"{self.tool} {literal(self.arguments)}"


class Signature(Frozen):
    user: str
    on_behalf_of: str = ""
    """The absent person, if `user` signed as their deputy."""

    @property
    def people(self) -> set[str]:
        """The people who may not sign again."""
        return {self.user, self.on_behalf_of or self.user}


class LineStep(Frozen):
    """One step of an approval line, as it applies to a call."""

    roles: list[str]
    """Who may sign. `@lee` stands for the user lee."""
    needs: int = 1
    number: int = 0
    """The step's position in the contract's `line`, from 0."""
    manager: int = 0
    """1 for the requester's manager, 2 for that person's manager."""
    signed: list[Signature] = []

    @property
    def is_complete(self) -> bool:
        return len(self.signed) >= self.needs


class Comment(Frozen):
    """What a person wrote on a request: on sending it back, on denying it, or as its reason."""

    user: str
    text: str
    at: datetime
    sent_back: bool = False
    on_behalf_of: str = ""


class Verdict(Frozen):
    """What one person found when they checked an unknown outcome."""

    user: str
    on_behalf_of: str = ""
    done: bool
    reason: str = ""
    at: datetime


class BatchRow(Frozen):
    number: int
    """The row's position in its table, from 1."""
    arguments: Json
    digest: str = ""
    """Of the call as it was reviewed. The row runs only if this still matches."""
    same: str = ""
    """The dedup key."""
    amounts: dict[str, str] = {}
    refused: str = ""
    """Why the gate rejected the row. It will not run."""
    cause: Cause | None = None
    similar: list[str] = []
    """Earlier calls that made a similar change."""
    struck_by: str = ""
    """The approver who struck the row out."""


class Batch(Frozen):
    """The rows that one card approves together."""

    tool: str
    count: int = 0
    """The number of rows that are neither refused nor struck out."""
    totals: dict[str, str] = {}
    """The sum of each amount over those rows. Negative amounts have a sum of their own."""
    rows: list[BatchRow] = []
    parts: list[str] | None = None
    """The earlier calls that `when` was evaluated with, if that let a step be skipped."""

    def counted(self, struck: Mapping[int, str]) -> Self:
        """Return the batch with these rows struck out, and with its count and totals."""
        rows = [row.changed(struck_by=struck.get(row.number, "")) for row in self.rows]
        live = [row for row in rows if not (row.refused or row.struck_by)]
        sums: dict[str, Decimal] = defaultdict(Decimal)
        for name, amount in (pair for row in live for pair in row.amounts.items()):
            sums[f"{name} < 0" if amount.startswith("-") else name] += Decimal(amount)
        totals = {name: f"{total:,f}" for name, total in sums.items()}
        return self.changed(rows=rows, count=len(live), totals=totals)


class Card(Frozen):
    """What an approver is shown. It is built from the final arguments, never from model text."""

    requester: str = ""
    request: str = ""
    earlier_messages: list[str] = []
    """The messages that led to a `request` such as "Yes, please", oldest first."""
    summary: str = ""
    risk: str = ""
    values: list[Origin] = []
    current: Json = None
    current_at: datetime | None = None
    """When `current` was looked up."""
    why: Literal["risk", "untrusted", "repeat", "guess", "doubt"] = "risk"
    doubt: Doubt | None = None
    untrusted: list[str] = []
    """The tools and notes whose text the model had read."""
    earlier: list[EarlierChange] = []
    comments: list[Comment] = []
    batch: Batch | None = Field(None, exclude_if=lambda batch: batch is None)
    image: Image | None = None
    sent: SentCall | None = Field(None, exclude_if=lambda sent: sent is None)


class Receipt(Frozen):
    call: str
    tool: str
    status: Status
    reference: str = Field("", exclude_if=lambda reference: not reference)
    # Receipts are stored in the clear, so these are set only when one is presented.
    arguments: Json = Field(None, exclude_if=lambda arguments: arguments is None)
    """The values that ran, or that were refused."""
    late_success: bool = Field(False, exclude_if=lambda late: not late)
    """It succeeded after people had settled it as not done."""
    state: CallState | None = Field(None, exclude_if=lambda state: not state)
    """Set where it says more than `status`."""
    denial: Comment | None = Field(None, exclude_if=lambda denial: not denial)


class OutputFile(Frozen):
    """A file that a run made. Download it by its `id`."""

    id: str
    name: str


class Citation(Frozen):
    source: str = ""
    section: str = ""
    page: int | None = None
    quote: str = ""
    seen: bool = True
    """False for an article that the answer names but the run never retrieved."""


class Prompt(Frozen):
    """A model's input, stored as a difference from an earlier prompt so that storage is linear."""

    base: int = 0
    """The seq of an earlier reply, whose prompt's first `keep` messages come first."""
    keep: int = 0
    added: list[int | Message] = []
    """An event's seq, -N for the Nth opening message, or a message that no event holds."""
    tools: int | list[ToolSpec] = []
    """The tools, or the seq of the briefing or reply that holds them."""
    force: str = ""
    answer_schema: JsonObject | None = None
