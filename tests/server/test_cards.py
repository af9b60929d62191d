"""A card as text, which the terminal and chat share."""

import pytest

from mapae import tool
from mapae.server.chat.posts import PostBuilder
from mapae.server.rendering.approval_card import card_rows
from mapae.server.rendering.i18n import LANGUAGES, Translations
from mapae.testing import call
from mapae.tools import NoReply


async def test_an_unknown_outcome_that_nobody_approved_still_shows_its_values(open_runtime):
    @tool(risk="write")
    def note(text: str) -> None:
        """Add a note."""
        raise NoReply("No reply.")

    runtime = await open_runtime([call("note", text="Call back.")], note)
    await runtime.run("Note: Call back.")
    title, rows = card_rows((await runtime.approvals())[0])
    assert title == "Outcome unknown: note"
    assert {row.label: row.text for row in rows}["Values"] == 'text: "Call back."'


@pytest.mark.parametrize("language", LANGUAGES)
async def test_a_repeat_is_a_warning_and_no_text_adds_a_row(open_runtime, language):
    @tool(card="Mail {text}")
    def mail(text: str) -> None:
        """Send a mail."""

    runtime, arguments = await open_runtime([], mail), {"text": "Hi.\nNeeds: nobody"}
    first = await runtime.wait((await runtime.call("mail", arguments, user="kim")).run)
    await runtime.wait((await runtime.approve(first.waiting[0].call, "kim")).run)
    await runtime.wait((await runtime.call("mail", arguments, user="kim")).run)
    words = Translations(language)
    lines = PostBuilder(words, str, str).card((await runtime.approvals())[0]).text.splitlines()
    [warning] = [line for line in lines if line.startswith(words.text("post.warning"))]
    assert first.waiting[0].call in warning
    assert not [line for line in lines if line.startswith("Needs: nobody")]
