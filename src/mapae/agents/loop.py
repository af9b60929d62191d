"""The one tool loop. Every other pattern composes it."""

from itertools import count

from mapae.agents.circles import Circles
from mapae.agents.delegation import crowded_handoffs, handed_over
from mapae.agents.offer import Offer
from mapae.agents.progress import Progress
from mapae.agents.run import Run
from mapae.agents.steering import Steering
from mapae.agents.window import Window

CUT_OFF = "\n\n[Incomplete: the reply reached the model's length limit.]"


async def react(run: Run) -> str:
    offer = Offer(run)
    await offer.open()
    run, window, steering = offer.run, Window(offer), Steering(offer)
    progress, circles = Progress(run.tree.budget.limits, offer), Circles(run.tools)
    for turn in count(1):
        options = {"calls_as": f"calls {turn}", "force": progress.force, **steering.options()}
        reply = await window.ask(f"ask {turn}", **options)
        if reply.calls:
            refuse = circles.refusals(reply.calls) | crowded_handoffs(run, reply.calls)
            sent_back = await steering.refusals(turn)
            results = await run.call(f"calls {turn}", reply.calls, refuse={**sent_back, **refuse})
            if (answer := handed_over(run, results)) is not None:
                return answer
            messages, is_steered = await steering.after_calls(turn, reply, results)
            window.add_results(messages, results)
            circles.note(reply.calls, results)
            progress.after_calls(results, is_steered)
        elif not reply.content.strip():
            window.add(progress.after_blank())
        elif (retry := await steering.after_answer(turn, reply)) is not None:
            window.add(*retry)
        else:
            break
    return reply.content + (CUT_OFF if run.was_cut_off(reply) else "")
