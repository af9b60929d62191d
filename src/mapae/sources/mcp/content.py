"""A server's content blocks as JSON values, text and pictures."""

import json
from contextlib import suppress

import mcp_types as types

from mapae.messages import PICTURE_TYPES, Image
from mapae.tools import Output, RemoteError
from mapae.values import Json, to_text


def tool_output(result: types.CallToolResult) -> Output:
    values = [_value(block) for block in result.content]
    if result.is_error:
        said = "\n".join(map(to_text, values or [result.structured_content or "The tool failed."]))
        raise RemoteError(said)
    images = tuple(
        Image(media_type=block.mime_type, data=block.data)
        for block in result.content
        if isinstance(block, types.ImageContent) and block.mime_type in PICTURE_TYPES
    )
    if result.structured_content is not None:
        # Text beside it only repeats it, and would carry what the contract's `fields` drop.
        others = [v for v, b in zip(values, result.content, strict=True) if b.type != "text"]
        values = [result.structured_content, *(v for v in others if "uri" in v)]
    return Output(values[0] if len(values) == 1 else values, images)


def resource_text(resource: types.TextResourceContents | types.BlobResourceContents) -> str:
    if isinstance(resource, types.TextResourceContents):
        return resource.text
    return f"[{resource.mime_type or 'binary'} data, not shown]"


def prompt_text(prompt: types.GetPromptResult) -> str:
    several = len({message.role for message in prompt.messages}) > 1
    return "\n\n".join(
        f"{message.role}: " * several + to_text(_value(message.content))
        for message in prompt.messages
    )


def _value(block: types.ContentBlock) -> Json:
    if isinstance(block, types.TextContent):
        if block.text.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                return json.loads(block.text)  # so that masking and rules see its fields
        return block.text
    if isinstance(block, types.ResourceLink):
        about = {"description": block.description} if block.description else {}
        return {"uri": str(block.uri), "title": block.title or block.name, **about}
    if isinstance(block, types.EmbeddedResource):
        return {"uri": str(block.resource.uri), "text": resource_text(block.resource)}
    return {block.type: block.mime_type}
