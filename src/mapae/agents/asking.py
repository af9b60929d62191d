"""One model call: within the budget, streamed to followers, masked and recorded."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from mapae.agents.streaming import AnswerStream
from mapae.agents.tree import Tree
from mapae.gate.entry import readable
from mapae.gate.flow import Failed
from mapae.journal import events as ev
from mapae.messages import Message, ToolCall
from mapae.models.base import ContextOverflow, ModelError, ModelInfo, Request
from mapae.privacy.vault import Vault
from mapae.values import replace_surrogates


async def prepared(tree: Tree, model: str) -> ModelInfo:
    try:
        with tree.budget.clock_stopped():
            return await tree.models.get(model).prepare()
    except ModelError as error:
        raise Failed("model_error", str(error)) from error


async def ask_model(
    tree: Tree,
    path: ev.Path,
    name: str,
    model: str,
    request: Request,
    stream: AnswerStream,
    with_calls: Callable[[int, Sequence[ToolCall]], list[ev.Event]],
) -> ev.ModelReplied:
    scope, budget = tree.scope, tree.budget
    scope.stop_if_cancelled()
    info = await prepared(tree, model)
    prompt, messages = tree.transcript.prompt(path, request, scope.vault.mask)
    with budget.step():
        left = budget.tokens_left(tree.config.models[model].price)
        began = time.monotonic()
        try:
            reply = await tree.models.get(model).complete(
                replace(request, messages=messages, token_budget=left), stream.feed
            )
        except ContextOverflow:
            raise
        except ModelError as error:
            raise Failed("model_error", str(error)) from error
        message = _masked(scope.vault, reply.message)
        stream.finish(message.content)

        def replied() -> list[ev.Event]:
            event = ev.ModelReplied(
                path=path,
                name=name,
                step=scope.state.model_usage.model_calls + 1,
                model=reply.model,
                usage=reply.usage.changed(model_calls=1),
                seconds=round(time.monotonic() - began, 4),
                worked=budget.worked(),
                repairs=reply.repairs,
                cut_off=reply.cut_off,
                style=reply.style,
                rewrites=reply.rewrites,
                context=info.context,
                prompt=prompt,
                message=message,
            )
            return [event, *with_calls(event.step, message.calls)]

        event, *_ = await scope.log.decide(replied)
    assert isinstance(event, ev.ModelReplied)
    tree.transcript.sent(event, messages)
    return event


def masked_call(vault: Vault, call: ToolCall) -> ToolCall:
    call = readable(call)
    return call.changed(
        id=replace_surrogates(call.id),
        name=vault.mask(call.name),
        arguments=vault.mask(vault.mended(call.arguments)),
        problem=vault.mask(call.problem),
    )


def _masked(vault: Vault, message: Message) -> Message:
    """A model can write personal data of its own, and its words come back to it as history."""
    return message.changed(
        content=vault.mask(message.content),
        reasoning=vault.mask(message.reasoning),
        calls=tuple(masked_call(vault, call) for call in message.calls),
    )
