"""What is said in chat, in no platform's form. All of it is plain text."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import tzinfo

from mapae.gate.execution.late_successes import LateSuccess
from mapae.runtime import Outcome, Pending
from mapae.server.rendering.approval_card import Row, card_rows
from mapae.server.rendering.i18n import Translations
from mapae.server.rendering.run_summary import (
    label_if_imitation,
    late_success_line,
    model_text,
    summary_lines,
)

MOST_CHARACTERS = 8000


@dataclass(frozen=True)
class Post:
    text: str
    buttons: dict[str, str] = field(default_factory=dict)
    """By label: what comes back when it is pressed."""
    link: tuple[str, str] | None = None
    """A label and an address."""
    record: str = ""
    """What the journal says. It is drawn apart from `text`, where no model can write."""


Send = Callable[[str, str, Post], Awaitable[None]]
"""To an account, in a thread of its private chat or in none. There is no other place to post."""


@dataclass(frozen=True)
class PostBuilder:
    i18n: Translations
    link: Callable[[str], str]

    def outcome(self, outcome: Outcome) -> Post:
        t = self.i18n.text
        text = "\n".join(
            label_if_imitation(line, self.i18n) for line in model_text(outcome).splitlines()
        )
        if len(text) > MOST_CHARACTERS:
            text = f"{text[:MOST_CHARACTERS]}…\n{t('post.cut')}"
        record = "\n".join(summary_lines(outcome, self.i18n))
        link = t("post.open"), self.link(outcome.run)
        return Post(text if text.strip() or record else "…", link=link, record=record)

    def late_success(self, late: LateSuccess) -> Post:
        link = self.i18n.text("post.open"), self.link(late.run)
        return Post("", link=link, record=late_success_line(late, self.i18n))

    def card(self, pending: Pending, zone: tzinfo | None = None) -> Post:
        t, (title, rows) = self.i18n.text, card_rows(pending, self.i18n, zone)
        title, link = f"{title} ({pending.call})", (t("post.open"), self.link(pending.run))
        # A post is never brought up to date, so it does not say who has signed.
        lines = [self._line(row) for row in rows if row.label != t("row.signed")]
        text = "\n".join([title, *lines])
        if len(text) > MOST_CHARACTERS or pending.card.image:  # nobody decides on part of a card
            return Post(f"{title}\n{t('post.too_long')}", link=link)
        verbs = ("done", "not_done") if pending.reason == "unknown" else ("approve", "deny")
        buttons = {t(f"card.{verb}"): f"{verb} {pending.call} {pending.digest}" for verb in verbs}
        return Post(text, buttons, link)

    def _line(self, row: Row) -> str:
        """One line, so that a value cannot pass for another row of the card."""
        text = " ".join(row.text.splitlines())
        warning = self.i18n.text("post.warning") if row.warning else ""
        if row.note:
            return f"• {text} ({warning}{row.note})"
        return f"{warning}{row.label}: {text}" if row.label else text
