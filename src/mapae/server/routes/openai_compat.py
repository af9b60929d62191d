"""OpenAI-compatible routes that present agents as models, for Open WebUI and `openai` clients."""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Header, HTTPException, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from mapae.agents.client_history import QUOTED_DOCUMENTS, client_notes
from mapae.errors import NotFound, UsageError, did_you_mean
from mapae.journal import events as ev
from mapae.journal.events import RunStarted
from mapae.messages import Usage
from mapae.server.auth.dependencies import CurrentService, api_router
from mapae.server.rendering.causes import stop_text
from mapae.server.rendering.i18n import Translations, pick_language
from mapae.server.rendering.run_summary import model_text, result_label, summary_lines
from mapae.server.rendering.safe_markdown import MarkdownSanitizer, escape_markdown
from mapae.server.responses import STREAM_HEADERS, JsonResponse, encode_json, to_api_error
from mapae.server.routes.openai_files import ContentPart, attachments
from mapae.server.routes.runs import IdempotencyKey
from mapae.server.service import UserService
from mapae.threads import offload
from mapae.values import JsonObject

router = api_router("OpenAI")


class ChatMessage(BaseModel):
    role: str
    content: str | Annotated[list[ContentPart], Field(fail_fast=True)] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content if part.type == "text")
        return self.content or ""

    @property
    def files(self) -> list[ContentPart]:
        parts = self.content if self.role == "user" and isinstance(self.content, list) else []
        return [part for part in parts if part.type != "text"]


class StreamOptions(BaseModel):
    include_usage: bool = False


class CompletionRequest(BaseModel):
    """Other fields, such as `tools` and `temperature`, are ignored. The config sets those."""

    model: str = Field(description="An agent's name.")
    messages: list[ChatMessage] = Field(min_length=1, fail_fast=True)
    stream: bool | None = False
    stream_options: StreamOptions | None = None


@router.get("/v1/models")
async def models(service: CurrentService) -> JsonObject:
    """List the agents as models."""
    return {
        "object": "list",
        "data": [_model(service, a) for a in service.app_state.config.agent_configs()],
    }


@router.get("/v1/models/{model}")
async def model(service: CurrentService, model: str) -> JsonObject:
    """Get one agent as a model."""
    return _model(service, model)


@router.post("/v1/chat/completions")
async def completions(
    service: CurrentService,
    body: CompletionRequest,
    idempotency_key: IdempotencyKey = "",
    x_openwebui_chat_id: Annotated[str, Header(description="Identifies the conversation.")] = "",
    x_openwebui_task: Annotated[str, Header(description="If set, no tool is offered.")] = "",
    accept_language: Annotated[str, Header(description="The summary's language.")] = "",
) -> Response:
    """Run an agent on the last message. The reply ends when the run ends or waits."""
    _model(service, body.model)
    message = _user_message(body.messages[-1])
    quoted = _quoted_by_webui(message)
    is_task = bool(x_openwebui_task) or quoted == "chat_history"
    options = await _history(service, body.messages, "" if is_task else x_openwebui_chat_id)
    if is_task:
        options |= {"tools": [], "pattern": "react"}
    elif quoted == "context":
        options["notes"].append(QUOTED_DOCUMENTS)
    events = service.ask(message, agent=body.model, key=idempotency_key, **options)
    started = await anext(events)
    assert isinstance(started, RunStarted)
    config = service.app_state.config
    bare = is_task or bool(config.agent_configs()[body.model].output)
    # Send no drafts to a retry, which may join mid-sentence, or to a program.
    live = bool(body.stream) and not idempotency_key and not bare
    i18n = Translations(pick_language(accept_language, config.server.language))
    completion = Completion(service, started, events, i18n, live=live, bare=bare)
    # A run now exists, so an automatic retry by the client would start a second one.
    headers = {"X-Mapae-Run": started.run, "X-Should-Retry": "false"}
    if body.stream:
        usage = bool(body.stream_options and body.stream_options.include_usage)
        frames = _sse_frames(completion.chunks(usage))
        return StreamingResponse(frames, 200, headers | STREAM_HEADERS, "text/event-stream")
    try:
        return JsonResponse(await completion.whole(), 200, headers)
    except Exception as error:
        failure = to_api_error(error)
        raise HTTPException(failure.status, failure.message, headers) from error


def _model(service: UserService, name: str) -> JsonObject:
    if name not in (agents := service.app_state.config.agent_configs()):
        hint = did_you_mean(name, agents) or f" The agents are {', '.join(agents)}."
        raise NotFound(f"There is no agent {name[:100]!r}.{hint}")
    return {"id": name, "object": "model", "created": 0, "owned_by": "mapae"}


def _user_message(last: ChatMessage) -> str:
    if last.role != "user":
        raise UsageError("The last message must be the user's. Mapae runs the tools itself.")
    return last.text


def _quoted_by_webui(message: str) -> str:
    """Return the tag of what a prompt of Open WebUI quotes, or "" for any other message.

    Its prompts for titles, tags and follow-ups quote `chat_history`, including the chat's requests.
    A real question about a file quotes `context`. Either quote may contain the other tag.
    """
    is_prompt = message.lstrip().startswith("### Task:")
    found = re.search("<(chat_history|context)>", message) if is_prompt else None
    return found[1] if found else ""


async def _history(service: UserService, messages: list[ChatMessage], chat: str) -> JsonObject:
    """Return the run options that carry the chat's history and files.

    A known chat uses the journal's history. The client's history is only an untrusted note.
    """
    *turns, last = messages
    options: JsonObject = {}
    roles = {"system", "developer", "user", "assistant"}
    if chat:
        digest = service.app_state.runtime.store.digest(
            "chat", service.user.id, service.user.tenant, chat
        )
        options["conversation"] = f"chat-{digest[:20]}"
        if await service.runs(limit=1, **options):
            roles -= {"user", "assistant"}
    said = ((turn.role, turn.text) for turn in turns if turn.role in roles and turn.text)
    notes = await offload(turns, client_notes, said)
    earlier = [part for turn in turns if turn.role in roles for part in turn.files]
    files = await attachments(service, last.files, earlier)
    return options | {"notes": notes, "files": files}


async def _sse_frames(chunks: AsyncIterator[JsonObject]) -> AsyncIterator[bytes]:
    try:
        async for chunk in chunks:
            yield b"data: " + encode_json(chunk) + b"\n\n"
    except Exception as error:
        yield b"data: " + encode_json(to_api_error(error).to_json()) + b"\n\n"
    yield b"data: [DONE]\n\n"


_FINISH_REASONS = {"token_limit": "length", "max_steps": "length", "blocked": "content_filter"}


@dataclass
class Completion:
    """Converts a run's events to a chat completion: the model's text, then the run summary."""

    service: UserService
    started: ev.RunStarted
    events: AsyncIterator[ev.Event | ev.Delta]
    i18n: Translations
    live: bool
    """Whether to forward text deltas as they arrive."""
    bare: bool
    """Whether to send the answer unchanged and without a summary, for a program to parse."""
    _final_fields: JsonObject = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._markdown = MarkdownSanitizer(self.i18n)

    async def whole(self) -> JsonObject:
        text = "".join([delta.get("content", "") async for delta in self._deltas()])
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "message": message, "finish_reason": self._final_fields.pop("finish")}
        return self._envelope("chat.completion", [choice]) | self._final_fields

    async def chunks(self, with_usage: bool) -> AsyncIterator[JsonObject]:
        def chunk(delta: JsonObject, finish: str | None = None) -> JsonObject:
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            return self._envelope("chat.completion.chunk", [choice])

        yield chunk({"role": "assistant", "content": ""})
        async for delta in self._deltas():
            yield chunk(delta)
        yield chunk({}, self._final_fields["finish"]) | {"mapae": self._final_fields["mapae"]}
        if with_usage:
            yield self._envelope("chat.completion.chunk", []) | {
                "usage": self._final_fields["usage"]
            }

    async def _deltas(self) -> AsyncIterator[JsonObject]:
        draft = ""
        async for event in self.events:
            text = ""
            if isinstance(event, ev.Delta) and event.withdrawn and draft:
                draft, text = "", self._withdraw()
            elif isinstance(event, ev.Delta) and self.live:
                draft, text = draft + event.text, self._markdown.feed(event.text)
            elif isinstance(event, ev.ToolCalled) and draft:
                draft, text = "", f"{self._markdown.close()}\n\n"
            elif isinstance(event, ev.ToolResult) and event.source:
                yield {"reasoning_content": f"{event.tool}: {result_label(event, self.i18n)}\n"}
            if text:
                yield {"content": text}
        if rest := await self._close(draft):
            yield {"content": rest}

    async def _close(self, draft: str) -> str:
        """Return the text that remains to be sent after `draft`, which the client already has."""
        app_state, run = self.service.app_state, self.started.run
        outcome = await self.service.outcome(run)
        ending, answer = outcome.ending, model_text(outcome)
        stop = ending.stop_reason if isinstance(ending, ev.Error) else ""
        if isinstance(ending, ev.Error) and stop == "model_error" and not outcome.receipts:
            raise HTTPException(502, f"{stop_text(ending, self.i18n)} ({run})")
        usage = ending.usage if ending else (await self.service.own_state(run)).usage
        facts = {"run": run, "status": outcome.status, "url": app_state.link(run)}
        self._final_fields = {
            "finish": _FINISH_REASONS.get(stop, "stop"),
            "usage": _usage(usage),
            "mapae": facts | {"receipts": [receipt.model_dump() for receipt in outcome.receipts]},
        }
        if isinstance(ending, ev.Answer):
            self._final_fields["mapae"]["unsupported"] = ending.unsupported
            self._final_fields["mapae"]["files"] = [file.to_json() for file in ending.files]
            if self.bare:
                return answer
        lines = [escape_markdown(line) for line in summary_lines(outcome, self.i18n)]
        for file in outcome.files:
            lines.append(
                f"{self.i18n.text('chat.file')}: [{file.name}]({app_state.file_link(file.id)})"
            )
        lines += [] if ending else [f"[{self.i18n.text('post.open')}]({app_state.link(run)})"]
        rule = "\n\n---\n\n" if draft.strip() or answer else "---\n\n"
        return self._unsent_text(answer, draft) + (rule if lines else "") + "\n\n".join(lines)

    def _unsent_text(self, answer: str, draft: str) -> str:
        sent, withdrawal = draft.strip(), ""
        if answer.lstrip().startswith(sent):
            answer = answer.lstrip()[len(sent) :].removeprefix(draft[len(draft.rstrip()) :])
        else:
            withdrawal = self._withdraw()
        return withdrawal + self._markdown.feed(answer) + self._markdown.close()

    def _withdraw(self) -> str:
        """The protocol cannot retract text, so add a line that tells the reader to ignore it."""
        return f"{self._markdown.close()}\n\n*({self.i18n.text('chat.withdrawn')})*\n\n"

    def _envelope(self, kind: str, choices: list[JsonObject]) -> JsonObject:
        return {
            "id": f"chatcmpl-{self.started.run}",
            "object": kind,
            "created": int(self.started.at.timestamp()),
            "model": self.started.agent,
            "choices": choices,
        }


def _usage(usage: Usage) -> JsonObject:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.tokens,
    }
