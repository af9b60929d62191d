"""A call with its final arguments, and what the gate's checks find out about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from uuid import UUID, uuid4

from mapae.config.contract import Cap, Risk
from mapae.control_flow import CallRejected
from mapae.idempotency_keys import KeyFormat
from mapae.journal.event_values import SentCall
from mapae.journal.indexes.changes import Change
from mapae.journal.run_log import RunLog
from mapae.journal.state import Call
from mapae.json_paths import value_at
from mapae.privacy.vault import BadPlaceholder, PersonalDataWithheld, Vault
from mapae.run_context import RunContext
from mapae.tools import SIGN_IN, Assessment, Context, Tool, UserAnswer
from mapae.values import Json, JsonObject


@dataclass(frozen=True)
class Duplicates:
    """What the duplicate check found."""

    key: str = ""
    """Equal for calls that are the same change. Empty if the call is exempt from the check."""
    index_keys: frozenset[str] = frozenset()
    """`key`, and the other keys under which similar changes are indexed."""
    earlier: list[Change] = field(default_factory=list)
    """Similar changes, which a person must see before this one runs."""


@dataclass(frozen=True)
class CapUsage:
    """What a call adds to one of its tool's caps."""

    position: int
    cap: Cap
    group: str
    """Identifies whose total it is, such as one user's or one account's."""
    amount: Decimal


@dataclass(frozen=True)
class Findings:
    """The results of the checks, which the approval and intent stages need."""

    expires: datetime | None
    """When the call's approval request expires, if it has one."""
    found: Json
    """The precheck's result."""
    duplicates: Duplicates
    caps: list[CapUsage]


@dataclass(frozen=True)
class Proposal:
    """A call whose tool and final arguments are known."""

    context: RunContext
    call: Call
    tool: Tool
    shown: JsonObject
    """The final arguments, with placeholders."""
    real: JsonObject
    """The final arguments, with real values and without the idempotency key."""
    assessment: Assessment | None = None
    """For a tool that rates the risk of each call itself, such as a screen action."""

    @property
    def risk(self) -> Risk:
        # A tool's own assessment cannot lower a `critical` in its contract.
        risk = self.assessment.risk if self.assessment else self.tool.risk
        return "critical" if self.tool.risk == "critical" else risk

    @cached_property
    def _base_digest(self) -> str:
        tool, user = self.tool, self.context.user
        contract = tool.contract.model_dump(mode="json", exclude_defaults=True)
        definition = [tool.source, tool.name, tool.description, tool.parameters, contract]
        if tool.original:
            definition += [tool.source_name, tool.original.tool.parameters]
        return self.context.journal.digest(definition, self.real, user.id, user.tenant)

    @property
    def digest(self) -> str:
        """Identifies what is approved: the tool, its contract, the arguments and the user."""
        # The requester's replies affect the change, so a new reply voids approvers' votes.
        replies = self.replies if self.call.approval and self.call.approval.roles else []
        if self.assessment is None and not replies:
            return self._base_digest
        state = self.assessment and self.assessment.state
        return self.context.journal.digest(self._base_digest, state, replies)

    @property
    def replies(self) -> list[tuple[str, str]]:
        """The tool's questions that the requester has answered, each with its answer."""
        questions = self.context.state.questions.get(self.call.id, [])
        return [
            (q.asked.text, q.reply.text) for q in questions if q.reply and q.asked.state != SIGN_IN
        ]

    @cached_property
    def key(self) -> str:
        """The idempotency key. It is derived, so it is the same after a crash."""
        if not (self.tool.changes or self.tool.assess):
            return ""
        digest = self.context.journal.digest(self.call.id, self._base_digest, *self.replies)
        return (self.tool.key_format or KeyFormat()).write(UUID(digest, version=4))

    @property
    def arguments(self) -> JsonObject:
        """The arguments that the tool receives. A read gets a new key for each attempt."""
        return (
            with_key(self.tool, self.real, self.key)
            if self.tool.contract.key_argument
            else self.real
        )

    def sent(self, shown: JsonObject) -> SentCall | None:
        """For a reshaped tool, return the call that its source gets for these masked arguments."""
        original = self.tool.original
        if not (original and (original.moved or original.constants or self.tool.contract.name)):
            return None
        name = self.tool.contract.key_argument
        constants = {
            steps: self.context.vault.mask({steps[-1]: value}).popitem()[1]
            for steps, value in original.shown_constants.items()
        }
        arguments = original.arguments(shown | {name: self.key} if name else shown, constants)
        return SentCall(tool=original.tool.name, arguments=arguments)

    @property
    def tool_context(self) -> Context:
        log, header = self.context.log, self.tool.contract.key_header
        is_called_tool = self.tool.name == self.call.proposed.tool
        questions = log.state.questions.get(self.call.id, []) if is_called_tool else []
        return Context(
            user=self.context.user,
            deps=self.context.services.deps,
            key=self.key,
            run=log.id,
            call=self.call.id,
            conversation=log.conversation,
            mask=self.context.vault.mask,
            found=self.context.vault.found,
            learn=self.context.vault.learn,
            headers={header: self.key} if header else {},
            answers=tuple(
                UserAnswer(self._restore_reply(question.reply.text), question.asked.state)
                for question in questions
                if question.reply
            ),
        )

    def _restore_reply(self, reply: str) -> str:
        return str(
            restore_placeholders(self.context.vault, self.tool, {"reply": reply}, {})["reply"]
        )


def with_key(tool: Tool, real: JsonObject, key: str = "") -> JsonObject:
    """Add the idempotency key if the tool takes it as an argument. By default it is a new one."""
    name = tool.contract.key_argument
    return real | {name: key or (tool.key_format or KeyFormat()).write(uuid4())} if name else real


def argument_at(path: str, shown: JsonObject, sent: SentCall | None) -> Json:
    """Return the argument at a dotted path, in the reshaped call or else in the source's."""
    value = value_at(shown, path)
    return value_at(sent.arguments, path) if value is None and sent else value


def restore_placeholders(
    vault: Vault, tool: Tool, values: JsonObject, schema: JsonObject
) -> JsonObject:
    """Replace placeholders with the real values that this tool is allowed to receive."""
    external = tool.contract.external
    kinds = [kind.lower() for kind in external] if isinstance(external, list) else []
    try:
        return vault.restore(values, schema, None if external is False else kinds, tool.source)
    except BadPlaceholder as error:
        raise CallRejected("invalid", "complete", str(error)) from None
    except PersonalDataWithheld as error:
        raise CallRejected("denied", "complete", str(error)) from None


async def earlier_calls(
    context: RunContext, tool: Tool, changes: Sequence[Change]
) -> list[tuple[Call, JsonObject | None]]:
    """Load earlier changes, each with its real arguments, or with None if they were erased."""
    logs = {context.log.id: context.log}
    for run in {change.run for change in changes} - logs.keys():
        logs[run] = await context.journal.load(run)
    calls = [(logs[change.run], logs[change.run].state.calls[change.call]) for change in changes]
    return [(call, _real_arguments(context, tool, log, call)) for log, call in calls]


async def earlier_arguments(
    proposal: Proposal, changes: Sequence[Change]
) -> list[JsonObject | None]:
    found = await earlier_calls(proposal.context, proposal.tool, changes)
    return [arguments for _, arguments in found]


def _real_arguments(context: RunContext, tool: Tool, log: RunLog, call: Call) -> JsonObject | None:
    if log.erased:
        return None
    final = call.intent or call.approval
    shown = (final and final.arguments) or call.proposed.arguments
    try:
        return Vault(context.vault.policy, log.pii_values).restore(shown, tool.described_parameters)
    except BadPlaceholder:
        return None
