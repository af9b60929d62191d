"""Splits a long result into pages, each of which is valid JSON or ends at a text boundary."""

from collections.abc import Iterator
from itertools import accumulate

from mapae.journal.state import RunState
from mapae.values import Json, json_parts, split_text, to_text

READ_MORE = "read_more"
MIN_PAGE, DEFAULT_PAGE, MAX_PAGE = 1500, 12_000, 24_000
_BREAKS = ("\n\n", "\n", ". ", " ")


def first_page(state: RunState, call: str, value: Json) -> str:
    """Return the page that the model is shown, or "" if the whole result fits."""
    size = _page_size(state, call)
    proposed = state.calls[call].proposed
    if state.started.only_call or proposed.tool == READ_MORE or _fits(value, size):
        return ""
    return render_page(call, split_pages(state, call, value), 1)


def split_pages(state: RunState, call: str, value: Json) -> list[Json]:
    return list(_split(value, _page_size(state, call)))


def pointer(call: str, page: int) -> str:
    """Return the `read_more` call that fetches a page."""
    return f"{READ_MORE}(result={call.rpartition('-')[2]}, page={page})"


def _page_size(state: RunState, call: str) -> int:
    """Use a third of the context, in characters: a Korean character can take a whole token."""
    context = state.contexts.get(state.calls[call].proposed.step)
    return min(max(context // 3, MIN_PAGE), MAX_PAGE) if context else DEFAULT_PAGE


def render_page(call: str, pages: list[Json], number: int) -> str:
    more = f" For more, call {pointer(call, number + 1)}." if number < len(pages) else ""
    return f"{to_text(pages[number - 1])}\n[Page {number} of {len(pages)}.{more}]"


def _fits(value: Json, size: int) -> bool:
    parts = [value] if isinstance(value, str) else json_parts(value)
    return all(length <= size for length in accumulate(map(len, parts)))


def _split(value: Json, size: int) -> Iterator[Json]:
    if isinstance(value, str):
        yield from split_text(value, size, _BREAKS)
    elif isinstance(value, list):
        yield from _pack(((None, item) for item in value), size)
    elif isinstance(value, dict):
        # Short fields first, so that a total or a status is on the first page.
        entries = sorted(value.items(), key=lambda entry: not _fits(entry[1], size // 4))
        yield from map(dict, _pack(iter(entries), size))
    else:
        yield value


def _pack(entries: Iterator[tuple[str | None, Json]], size: int) -> Iterator[list[Json]]:
    page: list[Json] = []
    used = 0
    for key, item in entries:
        whole = _fits(item, size * 3 // 4)
        parts = [item] if whole else _split(item, max(size * 3 // 4, 200))
        for number, part in enumerate(parts):
            length = len(to_text(part)) + len(key or "") + 6
            if page and (number or used + length > size):
                yield page
                page, used = [], 0
            page.append(part if key is None else (key, part))
            used += length
    yield page
