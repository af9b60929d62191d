"""Extra prompts that the tool loop gives a model that operates a screen."""

from collections.abc import Sequence

from mapae.agents.prompts import prompt
from mapae.agents.run import Result, Run
from mapae.messages import Message, user
from mapae.sources.catalog import BUILTIN
from mapae.values import Json, JsonObject


def first_screen_tool(run: Run) -> str:
    """Return the tool that reads the screen, if a screen is the agent's only source.

    The first reply must call it, since a small model would otherwise act without looking.
    """
    tools = [tool for tool in run.tools.values() if not tool.internal and tool.source != BUILTIN]
    looks = [tool.name for tool in tools if not tool.parameters.get("properties")]
    return looks[0] if len(looks) == 1 and all(tool.assess for tool in tools) else ""


class PageReminder:
    """Keeps a small model from merely describing a page, or submitting an unfinished form."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._page: list[Json] = []
        self._path = ""
        self._pointed_at: set[str] = set()

    def after(self, results: Sequence[Result]) -> list[Message]:
        """Return a message that repeats the request and names the next field to fill in."""
        tools = self._run.tools
        # Only one action runs for each reply.
        action = next((r for r in results if r.tool in tools and tools[r.tool].assess), None)
        match action:
            case Result(
                status="ok", stage="read", value={"page": list(page), "path": str()} as value
            ):
                self._page = [] if "result" in value else page
                if value["path"] != self._path:
                    self._path, self._pointed_at = value["path"], set()
            case Result(status="invalid"):
                self._pointed_at.clear()
            case _:  # after a change, it would read as a request to make that again
                self._page = []
        if not self._page:
            return []
        request = self._run.request
        fields = [item for item in self._page if isinstance(item, dict)]
        unset = (f for f in fields if _is_unset(f, request) and f["ref"] not in self._pointed_at)
        if field := next(unset, None):  # each once, since it may be meant to stay empty
            self._pointed_at.add(field["ref"])
        return [user(prompt("next_action", request=request, field=field))]


def _is_unset(field: JsonObject, request: str) -> bool:
    """Return True for an empty field, or an unselected choice that the request names."""

    def is_named(text: str) -> bool:
        return bool(text) and text.casefold() in request.casefold()

    if "ref" not in field or field.get("disabled"):
        return False
    if "options" in field:
        return not is_named(field["value"]) and any(map(is_named, field["options"]))
    if field.get("checked") is False:
        return is_named(field.get("checkbox") or field.get("radio") or "")
    return field.get("value") == ""
