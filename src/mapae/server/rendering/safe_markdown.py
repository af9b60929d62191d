"""Sanitizes a model's Markdown so that it cannot hide, imitate or garble the text around it.

The result has no HTML, images or horizontal rules, and its code fences are closed. Asterisks in
masked values stay literal. `*italics*` are lost, because they look the same as a masked name such
as 박*수.
"""

import re

from mapae.server.rendering.i18n import Translations
from mapae.server.rendering.run_summary import label_if_imitation

_NEWLINE = re.compile(r"\r\n?|\n")
_OPENING_FENCE = re.compile(r"([ \t]*)(`{3,}|~{3,})[ \t]*([\w+#-]*)\s*")
_RULE = re.compile(
    r"(?:\s*+(?:>|[-+*]\s|\d+[.)]\s)){0,30}\s*+(?:[-_=\u2010-\u2015\u2212\u2500-\u257f]\s*){3,}"
)
_BULLET = re.compile(r"[\s>]*\*[ \t]+(?=\S)")
# Chat clients interpret these tags even inside a code block.
_FOLDING_TAG = re.compile(r"<(?=think|thought|reason|details|\|)", re.IGNORECASE)
_INLINE = re.compile(
    r"(?P<keep>\\[^<]|(?<!`)`(?:[^`<|]|<(?![A-Za-z!/?|]))++`(?!`))"
    r"|(?P<tag>\\?<(?=[A-Za-z!/?|]))|(?P<stars>\*+)|`|~(?=~~)|!(?=\[)"
)
_SPECIAL = re.compile(r"[\\`*\[\]~$|]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")
_MIN_LETTERS_TO_CLASSIFY = 24


def escape_markdown(text: str) -> str:
    """Escape text so that Markdown renders it literally, on one line."""
    return _SPECIAL.sub(r"\\\g<0>", " ".join(text.splitlines())).replace("<", "&lt;")


def sanitize_markdown(text: str, i18n: Translations) -> str:
    writer = MarkdownSanitizer(i18n)
    return writer.feed(text) + writer.close()


class MarkdownSanitizer:
    """A streaming `sanitize_markdown`. The output does not depend on how the text is chunked."""

    def __init__(self, i18n: Translations) -> None:
        self._i18n = i18n
        self._buffer = ""
        self._mid_line = False
        self._fence = self._indent = ""

    def feed(self, text: str) -> str:
        text, self._buffer = self._buffer + text, ""
        if text.endswith("\r"):  # may be the first half of CRLF
            text, self._buffer = text[:-1], "\r"
        *lines, rest = _NEWLINE.split(text)
        written = [f"{self._rest_of_line(line)}\n" for line in lines]
        if ready := self._safe_prefix(rest):
            written.append(
                _sanitize_inline(ready) if self._mid_line else self._start_of_line(ready)
            )
            self._mid_line = True
        self._buffer = rest[len(ready) :] + self._buffer
        return "".join(written)

    def close(self) -> str:
        """Flush the buffer and close any open code block. More text may be fed afterwards."""
        last = self._rest_of_line(self._buffer.removesuffix("\r"))
        fence, self._buffer, self._fence = self._fence, "", ""
        return f"{last}\n{fence}" if fence else last

    def _safe_prefix(self, rest: str) -> str:
        """Return the prefix of an unfinished line that later text can no longer affect."""
        if self._fence:
            return ""
        plain = re.split(r"[*`~\\]", rest, maxsplit=1)[0]
        ready = plain[: plain.rfind(" ") + 1]
        is_classified = self._mid_line or sum(map(str.isalpha, ready)) >= _MIN_LETTERS_TO_CLASSIFY
        return ready if is_classified else ""

    def _rest_of_line(self, line: str) -> str:
        if self._mid_line:
            self._mid_line = False
            return _sanitize_inline(line)
        # Unindent fences, so that an enclosing list or quote cannot end the block early.
        if fence := self._fence:
            if re.fullmatch(rf"\s*{fence}[`~]*\s*", line):
                self._fence = ""
                return fence
            return _FOLDING_TAG.sub("&lt;", line.removeprefix(self._indent))
        if opening := _OPENING_FENCE.fullmatch(line):
            self._indent, self._fence, language = opening.groups()
            return self._fence + language
        return "" if _RULE.fullmatch(line) else self._start_of_line(line)

    def _start_of_line(self, line: str) -> str:
        line = label_if_imitation(line, self._i18n)
        bullet = found[0] if (found := _BULLET.match(line)) else ""
        return bullet + _sanitize_inline(line[len(bullet) :])


def _sanitize_inline(text: str) -> str:
    bold = _bold_positions(text)

    def rewrite(match: re.Match[str]) -> str:
        if match["keep"]:
            return match[0]
        if match["stars"]:
            return "".join("*" if at in bold else r"\*" for at in range(*match.span()))
        return "&lt;" if match["tag"] else f"\\{match[0]}"

    return _INLINE.sub(rewrite, text)


def _bold_positions(text: str) -> set[int]:
    """Return the positions of asterisks that clearly open or close bold text.

    Ambiguous ones are treated as part of a masked value, and stay literal.
    """
    spans: list[list[tuple[int, bool]]] = []  # an opening, then each place that could close it
    for run in _INLINE.finditer(text):
        stars, (start, end) = len(run["stars"] or ""), run.span()
        before, after = text[start - 1 : start] or " ", text[end : end + 1] or " "
        ends_word = not (after.isalnum() or after in "-@#")
        if stars == 2 and (before.isspace() or before in "(|") and after not in " \t-":
            spans.append([(start, False)])
        elif spans and not before.isspace() and (stars == 2 or (stars > 2 and ends_word)):
            spans[-1].append((end - 2, ends_word))
    return {
        at
        for (opening, _), *closings in spans
        if closings and (len(closings) == 1 or closings[0][1])
        for at in (opening, opening + 1, closings[0][0], closings[0][0] + 1)
    }
