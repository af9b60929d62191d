"""Renders an approval card as rows of text, for the terminal and the chat apps."""

from collections.abc import Iterator
from datetime import tzinfo
from typing import NamedTuple

from mapae.gate.approvals.pending import Pending
from mapae.gate.states import AWAITS_VERDICT, state_when_asked
from mapae.journal import events as ev
from mapae.journal.event_values import Batch, BatchRow, Card, EarlierChange, Origin
from mapae.server.rendering.approval_line import (
    comment_line,
    line_progress,
    signed_by,
    signers_of,
    step_title,
    verdict_line,
)
from mapae.server.rendering.causes import cause_text
from mapae.server.rendering.i18n import ENGLISH, Translations
from mapae.server.rendering.run_summary import ending_reason, format_values
from mapae.values import Json, literal, local_time, to_text

MAX_BATCH_ROWS = 20
MAX_EXCLUDED_FIRST = 5


class Row(NamedTuple):
    label: str
    """Empty for each value or step after the first."""
    text: str
    note: str = ""
    """Where the value came from."""
    warning: bool = False


def card_rows(
    request: Pending | ev.ApprovalNeeded, i18n: Translations = ENGLISH, zone: tzinfo | None = None
) -> tuple[str, list[Row]]:
    """Return the card's title and rows. The text is untrusted and may contain line breaks."""
    card, t = request.card, i18n.text
    state = request.state if isinstance(request, Pending) else state_when_asked(request)
    is_unknown = state in AWAITS_VERDICT
    rows = [Row(t("row.change"), card.summary)]
    rows += [Row(t("row.before"), f"“{message}”") for message in card.earlier_messages]
    rows += [Row(t("row.asked"), card.requester + (card.request and f": “{card.request}”"))]
    rows += list(_value_rows(card, i18n)) or [Row(t("row.values"), _pairs(request.arguments))]
    rows += _batch_rows(card.batch, i18n) if card.batch else []
    rows += [Row(t("card.sent"), card.sent.text)] if card.sent else []
    if card.current is not None:
        as_of = t("card.as_of", time=local_time(card.current_at or request.at, zone))
        rows += [Row(t("row.now"), f"{_pairs(card.current)} ({as_of})")]
    why = t("card.lost") if is_unknown else _why(card, i18n)
    rows += [Row(t("row.why"), why, warning=card.why == "guess" and not is_unknown)]
    rows += [Row(t("row.doubt"), t(f"doubt.{card.doubt}"), warning=True)] if card.doubt else []
    rows += [Row(t("row.earlier"), _earlier(one, i18n, zone), warning=True) for one in card.earlier]
    rows += [Row(t("row.comment"), comment_line(one, i18n)) for one in card.comments]
    rows += _line_rows(request, i18n)
    rows += [Row(t("card.expires"), local_time(request.expires, zone) if request.expires else "")]
    if isinstance(request, Pending):
        rows += [Row(t("row.checked"), verdict_line(one, i18n)) for one in request.verdicts]
        rows += [Row(t("row.state"), state_note(request, i18n), warning=state == "disputed")]
    kind = f"card.{state}" if state in ("approval", "confirmation") else f"status.{state}"
    title = f"{t(kind)}: {request.tool}"
    return title, [row for row in rows if row.text]


def state_note(request: Pending, i18n: Translations) -> str:
    """Explain a state that is more than waiting for the next signature."""
    if request.state in ("approved", "held", "config", "running", "disputed"):
        return i18n.text(f"state_note.{request.state}")
    return ending_reason(request, i18n)


def origin_note(origin: Origin, i18n: Translations) -> str:
    note = i18n.text(f"origin.{origin.source}", name=origin.name)
    if not origin.guess:
        return note
    return i18n.text("origin.guess" if origin.source == "model" else "origin.misused", origin=note)


def _value_rows(card: Card, i18n: Translations) -> Iterator[Row]:
    for number, origin in enumerate(card.values):
        label = "" if number else i18n.text("row.values")
        text = f"{origin.field} = {literal(origin.value)}"
        yield Row(label, text, origin_note(origin, i18n), warning=origin.guess)
        if origin.record:
            yield Row("", f"↳ {i18n.text('origin.record')}: {format_values(origin.record)}")


def batch_row_note(row: BatchRow, i18n: Translations) -> str:
    if row.refused:
        return i18n.text("batch.refused", reason=cause_text(row.cause, row.refused, i18n))
    if row.struck_by:
        return i18n.text("batch.struck", user=row.struck_by)
    return i18n.text("batch.similar") if row.similar else ""


def noted_first(rows: list[BatchRow]) -> list[BatchRow]:
    """Put warnings first. Excluded rows go last if so many would hide the rows that will run."""
    live = [row for row in rows if not (row.refused or row.struck_by)]
    excluded = [row for row in rows if row.refused or row.struck_by]
    warned, plain = [row for row in live if row.similar], [row for row in live if not row.similar]
    is_few = len(excluded) <= MAX_EXCLUDED_FIRST
    return warned + (excluded + plain if is_few else plain + excluded)


def _batch_rows(batch: Batch, i18n: Translations) -> list[Row]:
    """List the rows with a note first. The console and the JSON card have every row."""
    t, refused = i18n.text, len(batch.rows) - batch.count
    rows = [Row(t("batch.rows"), t("batch.count", n=f"{batch.count:,}", refused=f"{refused:,}"))]
    rows += [Row(t("batch.total"), f"{field} = {total}") for field, total in batch.totals.items()]
    noted = noted_first(batch.rows)
    for row in noted[:MAX_BATCH_ROWS]:
        note = batch_row_note(row, i18n)
        rows.append(Row("", f"{row.number}. {_pairs(row.arguments)}", note, warning=bool(note)))
    if (more := len(noted) - MAX_BATCH_ROWS) > 0:
        rows.append(Row("", t("batch.more", n=f"{more:,}")))
    return rows


def _why(card: Card, i18n: Translations) -> str:
    risk = i18n.label("risk", card.risk).lower()
    return i18n.text(f"card.{card.why}", names=", ".join(card.untrusted), risk=risk)


def _earlier(earlier: EarlierChange, i18n: Translations, zone: tzinfo | None) -> str:
    t = i18n.text
    who = t("row.by", user=earlier.user or t("card.another"))
    details = [
        earlier.call or t("row.same"),
        t("row.this_run") if earlier.same_run else who,
        t("row.with", arguments=_pairs(earlier.arguments)) if earlier.arguments else "",
        t("row.at", time=local_time(earlier.at, zone)) if earlier.at else "",
    ]
    return " ".join(filter(None, details)) + (earlier.status and f": {earlier.status}")


def _line_rows(request: Pending | ev.ApprovalNeeded, i18n: Translations) -> list[Row]:
    t, line = i18n.text, line_progress(request)
    names = [", ".join(signed_by(one, i18n) for one in step.signed) for step, _ in line]
    needs = Row(t("row.needs"), _needs(request, i18n))
    if len(line) == 1:
        return [needs, Row(t("row.signed"), names[0] or t("row.nobody"))]
    rows = [needs] if request.sent_back else []
    for at, (step, state) in enumerate(line):
        parts = [names[at] and t("line.signed_by", names=names[at])]
        parts += [] if state == "signed" else [t(f"line.{state}")]
        text = f"{at + 1}. {step_title(step, i18n)}: {'; '.join(filter(None, parts))}"
        rows.append(Row("" if at else t("row.line"), text))
    return rows


def _needs(request: Pending | ev.ApprovalNeeded, i18n: Translations) -> str:
    if not request.roles:
        key = "row.own_reason" if request.sent_back else "row.own_word"
        return i18n.text(key, user=request.card.requester)
    if (step := line_progress(request)[request.turn].step).manager:
        return step_title(step, i18n)
    people = "row.person" if request.needs == 1 else "row.people"
    return i18n.text(people, n=request.needs, roles=signers_of(request.roles, i18n))


def _pairs(value: Json) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {literal(one)}" for name, one in value.items())
    return to_text(value)
