"""The one tool loop. Every other pattern composes it."""

from itertools import count

from mapae.agents.circles import Circles
from mapae.agents.progress import Progress
from mapae.agents.prompts import prompt
from mapae.agents.run import Run
from mapae.gate.listed import may_call
from mapae.messages import ToolSpec
from mapae.privacy.vault import admit_placeholders


async def react(run: Run) -> str:
    system, offered = await run.brief("briefing", lambda: _briefing(run))
    messages = [system, *run.messages]
    progress = Progress(run.tree.budget.limits, [tool.name for tool in offered])
    circles = Circles(run.tools)
    for turn in count(1):
        reply = await run.ask(
            f"ask {turn}", messages, tools=offered, force=progress.force, stream=True
        )
        if reply.calls:
            results = await run.call(
                f"calls {turn}", reply.calls, refuse=circles.refusals(reply.calls)
            )
            messages += [reply, *(result.message for result in results)]
            circles.note(reply.calls, results)
            progress.after_calls(results)
        elif reply.content.strip():
            break
        else:
            messages.append(progress.after_blank())
    return reply.content


def _briefing(run: Run) -> tuple[str, list[ToolSpec]]:
    tools = {name: tool for name, tool in run.tools.items() if may_call(run.user, tool)}
    text = prompt("system", tools=tools, instructions=run.config.instructions)
    return text, [admit_placeholders(tool.spec) for tool in tools.values()]
