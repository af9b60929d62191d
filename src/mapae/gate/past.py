"""The real arguments of earlier changes, for the checks that compare or add them up."""

from collections.abc import Sequence

from mapae.gate.scope import Proposal
from mapae.journal.changes import Change
from mapae.journal.log import RunLog
from mapae.privacy.vault import BadPlaceholder, Vault
from mapae.values import JsonObject


async def arguments_of(proposal: Proposal, changes: Sequence[Change]) -> list[JsonObject | None]:
    """In the forms that this tool takes. None for one whose content has been erased."""
    scope = proposal.scope
    logs = {scope.log.id: scope.log}
    for run in {change.run for change in changes} - logs.keys():
        logs[run] = await scope.journal.load(run)
    return [_arguments(proposal, logs[change.run], change.call) for change in changes]


def _arguments(proposal: Proposal, log: RunLog, id: str) -> JsonObject | None:
    if log.erased:
        return None
    call = log.state.calls[id]
    final = call.intent or call.approval
    shown = (final and final.arguments) or call.proposed.arguments
    try:
        vault = Vault(proposal.scope.vault.policy, log.hidden)
        return vault.restore(shown, proposal.tool.parameters)
    except BadPlaceholder:
        return None
