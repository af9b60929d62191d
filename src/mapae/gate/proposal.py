"""A tool call with its final arguments, as the gate's stages see it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from uuid import UUID

from mapae.config.contract import Risk
from mapae.control_flow import CallRejected
from mapae.journal.indexes.changes import Change
from mapae.journal.run_log import RunLog
from mapae.journal.state import Call
from mapae.privacy.vault import BadPlaceholder, PersonalDataWithheld, Vault
from mapae.run_context import RunContext
from mapae.tools import SIGN_IN, Assessment, Context, Tool, UserAnswer
from mapae.values import Json, JsonObject


@dataclass
class Proposal:
    """One call on its way through the gate. Each stage adds what it learns."""

    scope: RunContext
    call: Call
    tool: Tool
    shown: JsonObject
    """The final arguments, with placeholders."""
    real: JsonObject
    """The final arguments, with real values and without the idempotency key."""
    assessment: Assessment | None = None
    found: Json = None
    cap: str = ""
    amount: Decimal = Decimal(0)
    same: str = ""
    alike_digests: set[str] = field(default_factory=set)
    """`same`, and the other digests under which alike changes are indexed."""
    earlier: list[Change] = field(default_factory=list)
    parts: list[Change] | None = None
    """The changes that `approval.when` was judged together with, if it was."""
    expires: datetime | None = None
    """Of its request for approval, with pauses taken out."""

    @property
    def risk(self) -> Risk:
        # A tool that judges its own calls never overrules a `critical` in its contract.
        risk = self.assessment.risk if self.assessment else self.tool.risk
        return "critical" if self.tool.risk == "critical" else risk

    @cached_property
    def _terms(self) -> str:
        tool, user = self.tool, self.scope.user
        contract = tool.contract.model_dump(mode="json", exclude_defaults=True)
        definition = [tool.source, tool.name, tool.description, tool.parameters, contract]
        return self.scope.journal.digest(definition, self.real, user.id, user.tenant)

    @property
    def digest(self) -> str:
        """What an approval is for."""
        # The requester's replies steer the change, so others who approve it must see them.
        replies = self.replies if self.call.approval and self.call.approval.roles else []
        if self.assessment is None and not replies:
            return self._terms
        state = self.assessment and self.assessment.state
        return self.scope.journal.digest(self._terms, state, replies)

    @property
    def replies(self) -> list[tuple[str, str]]:
        """The tool's questions that the requester has answered, each with its answer."""
        questions = self.scope.state.questions.get(self.call.id, [])
        return [
            (q.asked.text, q.reply.text) for q in questions if q.reply and q.asked.state != SIGN_IN
        ]

    @cached_property
    def key(self) -> str:
        """Derived, so that it is the same after a crash and differs for other arguments."""
        if not (self.tool.changes or self.tool.assess):
            return ""
        return str(
            UUID(self.scope.journal.digest(self.call.id, self._terms, *self.replies), version=4)
        )

    @property
    def arguments(self) -> JsonObject:
        """What the tool receives."""
        name = self.tool.contract.key_argument
        return self.real | {name: self.key} if name else self.real

    @property
    def context(self) -> Context:
        log, header = self.scope.log, self.tool.contract.key_header
        mine = self.tool.name == self.call.proposed.tool
        questions = log.state.questions.get(self.call.id, []) if mine else []
        return Context(
            user=self.scope.user,
            key=self.key,
            run=log.id,
            call=self.call.id,
            conversation=log.conversation,
            mask=self.scope.vault.mask,
            found=self.scope.vault.found,
            learn=self.scope.vault.learn,
            headers={header: self.key} if header else {},
            answers=tuple(
                UserAnswer(self._real(question.reply.text), question.asked.state)
                for question in questions
                if question.reply
            ),
        )

    def _real(self, reply: str) -> str:
        return str(restore_placeholders(self.scope, self.tool, {"reply": reply}, {})["reply"])


def restore_placeholders(
    scope: RunContext, tool: Tool, values: JsonObject, schema: JsonObject
) -> JsonObject:
    """Real values in place of placeholders, as far as this tool may have them."""
    external = tool.contract.external
    kinds = [kind.lower() for kind in external] if isinstance(external, list) else []
    try:
        return scope.vault.restore(
            values, schema, None if external is False else kinds, tool.source
        )
    except BadPlaceholder as error:
        raise CallRejected("invalid", "complete", str(error)) from None
    except PersonalDataWithheld as error:
        raise CallRejected("denied", "complete", str(error)) from None


async def earlier_arguments(
    proposal: Proposal, changes: Sequence[Change]
) -> list[JsonObject | None]:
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
        vault = Vault(proposal.scope.vault.policy, log.pii_values)
        return vault.restore(shown, proposal.tool.parameters)
    except BadPlaceholder:
        return None
