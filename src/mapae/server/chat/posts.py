"""Builds platform-independent chat posts, in plain text."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from datetime import tzinfo

from mapae.gate.execution.late_successes import LateSuccess
from mapae.journal.events import ApprovalNeeded
from mapae.runtime import Outcome, Pending
from mapae.server.rendering.approval_card import Row, card_rows
from mapae.server.rendering.i18n import Translations
from mapae.server.rendering.run_summary import (
    label_if_imitation,
    late_success_line,
    model_text,
    summary_lines,
)

MAX_POST_LENGTH = 8000


@dataclass(frozen=True)
class Post:
    text: str
    buttons: dict[str, str] = field(default_factory=dict)
    """Maps each button's label to the value that comes back when it is pressed."""
    link: tuple[str, str] | None = None
    """A label and a URL."""
    summary: str = ""
    """The run summary. It is shown in its own block, where the model cannot write."""
    comment_label: str = ""
    """If set, the post has a text box, whose text comes back with a button's value."""


Send = Callable[[str, str, Post], Awaitable[None]]
"""Sends a post to an account's private chat, given the account and an optional thread."""


@dataclass(frozen=True)
class PostBuilder:
    i18n: Translations
    link: Callable[[str], str]
    file_link: Callable[[str], str]

    def outcome(self, outcome: Outcome) -> Post:
        t = self.i18n.text
        text = "\n".join(
            label_if_imitation(line, self.i18n) for line in model_text(outcome).splitlines()
        )
        if len(text) > MAX_POST_LENGTH:
            text = f"{text[:MAX_POST_LENGTH]}…\n{t('post.cut')}"
        files = [f"{t('chat.file')}: {f.name} {self.file_link(f.id)}" for f in outcome.files]
        summary = "\n".join([*summary_lines(outcome, self.i18n), *files])
        link = t("post.open"), self.link(outcome.run)
        post = Post(text if text.strip() or summary else "…", link=link, summary=summary)
        asked = {e.call: e for e in outcome.events if isinstance(e, ApprovalNeeded)}
        calls = [w.call for w in outcome.waiting if w.reason == "approval" and asked[w.call].roles]
        if len(calls) != 1:
            return post
        buttons = {t("card.add_reason"): f"add_reason {calls[0]} {asked[calls[0]].digest}"}
        return replace(post, buttons=buttons, comment_label=t("card.own_reason"))

    def late_success(self, late: LateSuccess) -> Post:
        link = self.i18n.text("post.open"), self.link(late.run)
        return Post("", link=link, summary=late_success_line(late, self.i18n))

    def card(self, pending: Pending, zone: tzinfo | None = None) -> Post:
        t, (title, rows) = self.i18n.text, card_rows(pending, self.i18n, zone)
        title, link = f"{title} ({pending.call})", (t("post.open"), self.link(pending.run))
        # Posts are never updated, so leave out who has signed the current step.
        lines = [self._line(row) for row in rows if row.label != t("row.signed")]
        text = "\n".join([title, *lines])
        # No buttons: nobody should decide on an incomplete card.
        if len(text) > MAX_POST_LENGTH or pending.card.image:
            return Post(f"{title}\n{t('post.too_long')}", link=link)
        buttons = {t(f"card.{v}"): f"{v} {pending.call} {pending.digest}" for v in _verbs(pending)}
        return Post(text, buttons, link, comment_label=t("post.comment"))

    def _line(self, row: Row) -> str:
        """Render a row on one line, so that a value cannot imitate another row."""
        text = " ".join(row.text.splitlines())
        warning = self.i18n.text("post.warning") if row.warning else ""
        if row.note:
            return f"• {text} ({warning}{row.note})"
        return f"{warning}{row.label}: {text}" if row.label else text


def _verbs(pending: Pending) -> tuple[str, ...]:
    if pending.reason == "unknown":
        return "done", "not_done"
    if pending.sent_back:
        return "resubmit", "withdraw"
    return ("approve", "deny", "send_back") if pending.roles else ("approve", "deny")
