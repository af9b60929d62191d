"""Reads the verdicts on a plan's steps from a run's events."""

from collections.abc import Sequence

from mapae.journal import events as ev


def step_verdict(events: Sequence[ev.Event], plan: ev.Recorded, step_id: str) -> str:
    """Return the verdict that the pattern recorded, or else how far the step has come."""
    name = f"step {plan.name.removeprefix('plan ')}.{step_id}"
    has_begun = has_ended = False
    for event in events:
        match event:
            case ev.Recorded(kind="verdict") if (event.path, event.name) == (
                plan.path,
                f"{name} verdict",
            ):
                return str(event.value)
            case ev.AgentStarted() if event.path == (*plan.path, name):
                has_begun = True
            case ev.Ending():
                has_ended = True
    return "planned" if not has_begun else "unjudged" if has_ended else "begun"
