"""The one tool loop. Every other pattern composes it."""

from itertools import count

from mapae.agents.circles import Circles
from mapae.agents.delegation import crowded_handoffs, handed_over
from mapae.agents.offer import Offer
from mapae.agents.progress import Progress
from mapae.agents.run import Run
from mapae.agents.window import Window

CUT_OFF = "\n\n[Incomplete: the reply reached the model's length limit.]"


async def react(run: Run) -> str:
    offer = Offer(run)
    await offer.open()
    run, window = offer.run, Window(offer)
    progress, circles = Progress(run.tree.budget.limits, offer), Circles(run.tools)
    for turn in count(1):
        reply = await window.ask(f"ask {turn}", f"calls {turn}", progress.force)
        if reply.calls:
            refuse = circles.refusals(reply.calls) | crowded_handoffs(run, reply.calls)
            results = await run.call(f"calls {turn}", reply.calls, refuse=refuse)
            if (answer := handed_over(run, results)) is not None:
                return answer
            window.add_results(reply, results)
            circles.note(reply.calls, results)
            progress.after_calls(results)
        elif reply.content.strip():
            break
        else:
            window.add(progress.after_blank())
    return reply.content + (CUT_OFF if run.was_cut_off(reply) else "")
