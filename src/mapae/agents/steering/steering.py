"""The tool loop's interface to steering.

Each correction is a recorded step, so a resumed run is steered exactly as before.
"""

from collections.abc import Callable, Sequence
from functools import partial

from mapae.agents.prompts import prompt
from mapae.agents.run import Result, prepare_model
from mapae.agents.steering.answers import AnswerSteering
from mapae.agents.steering.calls import CallSteering
from mapae.agents.steering.language import with_figures_of
from mapae.agents.steering.refusals import CallRefusals
from mapae.agents.steering.state import Correction, SteeringState
from mapae.agents.toolset import Toolset
from mapae.control_flow import CallRejected
from mapae.journal.events import ToolCalled
from mapae.journal.state import Call
from mapae.messages import Message, ToolSpec, assistant, system, user
from mapae.threads import offload
from mapae.values import JsonObject


class Steering:
    def __init__(self, toolset: Toolset) -> None:
        self._run, self._journal = toolset.run, toolset.run.context.state
        self._state = SteeringState(toolset)
        self._calls, self._answers = CallSteering(self._state), AnswerSteering(self._state)

    async def reply_without_tools(self, turn: int) -> Message | None:
        """Translate the last answer, or ask the user for a value, if a correction calls for that.

        The request has no tools or history. With them, a small model repeats its answer or its
        call, or writes JSON.
        """
        state, last = self._state, self._state.last
        if not (last and (last.translate or last.ask_for)):
            return None
        language = state.language.name if state.language else ""
        ask = partial(self._run.ask, f"ask {turn}", stream=True, withhold=self._answers.suspicion())
        if last.ask_for:
            case = user(f"Request: {state.repeated}\nMissing: {', '.join(last.ask_for)}")
            return await ask(
                [system(prompt("ask", language=language)), case], calls_as=f"calls {turn}"
            )
        reply = await ask([system(prompt("translate", language=language)), user(last.translate)])
        # No tool was offered. If the model calls one anyway, the translation has failed.
        if reply.calls:
            return assistant(last.translate)
        return reply.changed(content=with_figures_of(last.translate, reply.content))

    def options(self) -> JsonObject:
        """Return the options for `Run.ask`: the reply's constraint, and which text to withhold."""
        choices: Sequence[ToolSpec] = self._state.last.choices if self._state.last else ()
        return {"choices": choices, "withhold": self._answers.suspicion()}

    async def refusals(self, turn: int) -> dict[str, CallRejected]:
        """Return, by the model's call id, the calls to send back instead of to the gate."""
        calls = self._calls_of(turn)
        if any(call.result or call.approval or call.intent for call in calls):
            return {}  # this was decided before the run resumed
        await self._ask_server()
        return await CallRefusals(self._state).refusals(calls)

    async def after_calls(
        self, turn: int, reply: Message, results: Sequence[Result]
    ) -> tuple[list[Message], bool]:
        """Return the messages to add to the history, and whether this turn was corrected."""
        correction = await self._correct(
            turn, partial(self._calls.correction, self._calls_of(turn))
        )
        if not correction:
            return [reply, *(result.message for result in results)], False
        kept = [result.message for result in results if result.call not in correction.left_out]
        ids = {message.call_id for message in kept}
        calls = tuple(call for call in reply.calls if call.id in ids)
        messages = [reply.changed(calls=calls), *kept] if kept else []
        if correction.feedback and not correction.is_result:
            messages.append(user(correction.feedback))
        return messages, True

    async def after_answer(self, turn: int, reply: Message) -> list[Message] | None:
        """Return None to accept the answer, or the messages to add before a retry."""
        correction = await self._correct(
            turn, partial(self._answers.correction, reply.content), reply.content
        )
        if not correction:
            return None
        if not correction.feedback:
            return []
        return [*([] if correction.left_out else [reply]), user(correction.feedback)]

    async def _correct(
        self, turn: int, find: Callable[[], Correction | None], answer: str = ""
    ) -> Correction | None:
        state, name, found = self._state, f"steering {turn}", None
        if not self._is_recorded(name):
            if not self._is_recorded(f"ask {turn + 1}"):
                await self._ask_server()
                # Sub-agents may run at once and share the known values, so they stay on the loop.
                found = find() if self._run.path else await offload(answer, find)
            if not found:
                state.last = None
                return None
        value = await self._run.step(name, lambda: found and found.to_json(), kind="steering")
        state.last = Correction.model_validate(value)
        state.made.append(state.last)
        return state.last

    async def _ask_server(self) -> None:
        """Find out if the server can constrain replies. Deferred, so a resume needs no model."""
        self._state.constrains = (
            await prepare_model(self._run.context, self._run.config.model)
        ).constrains

    def _is_recorded(self, name: str) -> bool:
        return (self._run.path, name) in self._journal.steps

    def _calls_of(self, turn: int) -> list[Call]:
        events = self._journal.steps.get((self._run.path, f"calls {turn}"), ())
        return [self._journal.calls[e.call] for e in events if isinstance(e, ToolCalled)]
