"""Converts MCP content blocks to JSON values, text and images."""

import json
from contextlib import suppress

import mcp_types as types

from mapae.messages import PICTURE_TYPES, Image
from mapae.tools import Output, RemoteError
from mapae.values import Json, to_text


def tool_output(result: types.CallToolResult) -> Output:
    values = [_block_value(block) for block in result.content]
    if result.is_error:
        message = "\n".join(
            map(to_text, values or [result.structured_content or "The tool failed."])
        )
        raise RemoteError(message)
    images = tuple(
        Image(media_type=block.mime_type, data=block.data)
        for block in result.content
        if isinstance(block, types.ImageContent) and block.mime_type in PICTURE_TYPES
    )
    if result.structured_content is not None:
        # Text blocks only repeat it, and would leak what the contract's `fields` remove.
        others = [v for v, b in zip(values, result.content, strict=True) if b.type != "text"]
        values = [result.structured_content, *(v for v in others if "uri" in v)]
    return Output(values[0] if len(values) == 1 else values, images)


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
        if block.text.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                return json.loads(block.text)  # so that masking and rules see its fields
        return block.text
    if isinstance(block, types.ResourceLink):
        description = {"description": block.description} if block.description else {}
        return {"uri": str(block.uri), "title": block.title or block.name, **description}
    if isinstance(block, types.EmbeddedResource):
        return {"uri": str(block.resource.uri), "text": resource_text(block.resource)}
    return {block.type: block.mime_type}
