"""A model's text, as a CommonMark renderer that allows HTML draws it."""

import random

import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from mapae.server.console import templating as console
from mapae.server.rendering.i18n import ENGLISH
from mapae.server.rendering.safe_markdown import (
    MarkdownSanitizer,
    escape_markdown,
    sanitize_markdown,
)

RENDERER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MASKED = (
    "박*수 고객님과 최*지 고객님, 남**수와 선**희, 김* 님과 J**n S***h: 152***1927#a1b2c, "
    "110-***-**6789, 010-****-5678, 900101-1******, ki***@x.test, 서울 ***, ****"
)


def drawn(text):
    return BeautifulSoup(RENDERER.render(text), "html.parser")


@pytest.mark.parametrize(
    "draw",
    [
        lambda text: drawn(sanitize_markdown(text, ENGLISH)),
        lambda text: BeautifulSoup(console.markdown(text), "html.parser"),
    ],
)
def test_masked_values_stay_text_and_bold_stays_bold(draw):
    for line in (MASKED, "****", "***4 or **-***-**34"):
        assert draw(line).text.strip() == line
    page = draw(f"* **금액**: {MASKED}\n* **박*수** **152***1927** **김*** **환불**이 `최*지`")
    assert [one.text for one in page.select("li strong, li code")] == [
        *("금액", "박*수", "152***1927", "김*", "환불", "최*지")
    ]
    assert page.li.text == f"금액: {MASKED}"


def test_code_and_tables_are_kept():
    text = "Run:\n\n```sql\nselect * from a where b<c\n---\n```\n\n| a |\n| --- |\n| 1 |"
    assert sanitize_markdown(text, ENGLISH) == text


def test_no_text_hides_or_imitates_what_follows_it_however_it_is_cut():
    bits = ["<!--", "<details>", "<think>", "```", "````", "~~~", "`", "\\", "---", "***", "___"]
    bits += ["\n", "\n", "\n\n", "\r", "\r\n", " ", "    ", "> ", "- ", "1. ", "|", "*", "**", "x"]
    bits += ["![a](b)", "[a]: b '", "<?", "Receipt: a ok", "so many words that a line is let go "]
    chance = random.Random(1)
    for _ in range(1500):
        text = "".join(chance.choices(bits, k=chance.randint(1, 12)))
        whole, writer = sanitize_markdown(text, ENGLISH), MarkdownSanitizer(ENGLISH)
        assert "".join(map(writer.feed, text)) + writer.close() == whole, text
        tokens = RENDERER.parse(f"{whole}\n\n---\n\nOurs")
        kinds = [one.type for token in tokens for one in (token, *(token.children or ()))]
        assert kinds[-5:] == ["hr", "paragraph_open", "inline", "text", "paragraph_close"], text
        assert kinds.count("hr") == 1 and not {"html_block", "html_inline", "image"} & {*kinds}, (
            text
        )
        assert drawn(escape_markdown(f"a{text}b")).text.strip() == " ".join(
            f"a{text}b".splitlines()
        )
