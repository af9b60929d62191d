"""Notice when a model that writes its calls as text goes on past them."""

from mapae.models.base import Request
from mapae.models.draft import Draft
from mapae.models.prompting import CALL_TAGS
from mapae.models.reading import MOST_CALLS
from mapae.models.repair import Tools
from mapae.models.scanning import calls_in
from mapae.models.thinking import split_thinking

_OPENER, _CLOSER = CALL_TAGS


class OverrunDetector:
    """No server ends such a turn, so the model may invent a result and answer from it."""

    def __init__(self, request: Request, draft: Draft) -> None:
        self._tools, self._draft = Tools(request.tools), draft
        self._pieces = 0
        self._unchecked = ""
        self._checks_left = MOST_CALLS  # each one reads the whole text

    def trim(self) -> bool:
        """Cut the draft back to its calls if something else has begun, and say whether it did."""
        pieces = self._draft.text
        self._unchecked += "".join(pieces[self._pieces :])
        self._pieces = len(pieces)
        while self._checks_left:
            _, closer, after = self._unchecked.partition(_CLOSER)
            if not closer:
                self._unchecked = self._unchecked[-len(_CLOSER) :]
                break
            if _OPENER.startswith(after.lstrip()):  # too early to tell
                break
            self._unchecked = after
            if not after.lstrip().startswith(_OPENER):
                self._checks_left -= 1
                text = "".join(pieces).removesuffix(after)
                if self._ends_in_calls(text, after):
                    pieces[:] = [text]
                    return True
        return False

    def _ends_in_calls(self, text: str, after: str) -> bool:
        _, said, _ = split_thinking(text, self._tools, parsed=bool(self._draft.reasoning))
        block = calls_in(said, self._tools)
        if not block or block.problem or block.end < len(said):
            return False
        # Between two pieces of prose the call may be an example, which the reader must judge.
        is_result = after.lstrip().startswith(("<tool_r", "{", "["))
        return is_result or (not block.start and after.lstrip(" ").startswith("\n"))
