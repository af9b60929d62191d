"""Conversations for callers that name none: an MCP client, or a thread in chat."""

from itertools import count

from mapae.server.desk import Desk


async def conversation_of(desk: Desk, kind: str, thread: str) -> str:
    """Always the same for one user's thread, until it is erased; then the next."""
    runtime, user = desk.site.runtime, desk.user
    for number in count():
        name = f"{kind}-{runtime.journal.digest(user.id, user.tenant, thread, number)[:20]}"
        latest = await runtime.runs(conversation=name, limit=1)
        if not latest or not (await runtime.journal.load(latest[0].id)).erased:
            break
    return name
