"""Converts MCP content blocks to JSON values, text and images."""

import json
from contextlib import suppress

import mcp_types as types

from mapae.messages import PICTURE_TYPES, Image
from mapae.tools import Output, RemoteError
from mapae.values import Json, load_json, map_text, parse_json, to_text, unescape_json

_TEXT_WITHHELD = "[The server's text is not shown, because it may hold restricted fields.]"


def tool_output(result: types.CallToolResult, hide_text: bool) -> Output:
    """Convert a result. `hide_text` withholds the text beside structured content."""
    values = [_block_value(block) for block in result.content]
    if result.is_error:
        message = "\n".join(
            map(to_text, values or [result.structured_content or "The tool failed."])
        )
        raise RemoteError(unescape_json(message))
    images = tuple(
        Image(media_type=block.mime_type, data=block.data)
        for block in result.content
        if isinstance(block, types.ImageContent) and block.mime_type in PICTURE_TYPES
    )
    if result.structured_content is not None:
        texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
        others = [v for v, b in zip(values, result.content, strict=True) if b.type != "text"]
        value = _with_text(result.structured_content, texts, hide_text)
        values = [value, *(v for v in others if "uri" in v)]
    return Output(map_text(values[0] if len(values) == 1 else values, unescape_json), images)


def _with_text(structured: Json, texts: list[str], hide_text: bool) -> Json:
    """Add the texts that do not just repeat the structured content, as its field `text`."""
    # SDKs wrap a list or a scalar in an object, and repeat it or each of its items as text.
    is_wrapper = isinstance(structured, dict) and len(structured) == 1
    inner = next(iter(structured.values())) if is_wrapper else structured
    parts = (structured, inner, *(inner if isinstance(inner, list) else ()))
    copies = {_canonical(part) for part in parts} if texts else set()
    whole, extra = _canonical(structured), []
    for text in texts:
        forms = {_canonical(text)}
        with suppress(ValueError, RecursionError):
            forms.add(parsed := _canonical(load_json(text)))
            if parsed == whole:
                structured = parse_json(text)  # the SDK has rounded long decimals in its copy
        if text.strip() and not forms & copies:
            extra.append(_TEXT_WITHHELD if hide_text else _text_value(text))
    if not extra:
        return structured
    if not isinstance(structured, dict):
        return [structured, *extra]
    key = "text"
    while key in structured:
        key += "_"
    return structured | {key: extra[0] if len(extra) == 1 or hide_text else extra}


def _canonical(value: Json) -> str:
    return json.dumps(value, sort_keys=True)


def _text_value(text: str) -> Json:
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return parse_json(text)  # so that masking and rules see its fields
    return text


def resource_text(resource: types.TextResourceContents | types.BlobResourceContents) -> str:
    if isinstance(resource, types.TextResourceContents):
        return resource.text
    return f"[{resource.mime_type or 'binary'} data, not shown]"


def prompt_text(prompt: types.GetPromptResult) -> str:
    show_roles = len({message.role for message in prompt.messages}) > 1
    return "\n\n".join(
        f"{message.role}: " * show_roles + to_text(_block_value(message.content))
        for message in prompt.messages
    )


def _block_value(block: types.ContentBlock) -> Json:
    if isinstance(block, types.TextContent):
        return _text_value(block.text)
    if isinstance(block, types.ResourceLink):
        description = {"description": block.description} if block.description else {}
        return {"uri": str(block.uri), "title": block.title or block.name, **description}
    if isinstance(block, types.EmbeddedResource):
        return {"uri": str(block.resource.uri), "text": resource_text(block.resource)}
    return {block.type: block.mime_type}
