"""Serves knowledge documents as MCP resources, and the config's prompts, by the caller's roles."""

from urllib.parse import quote, unquote

from mcp import MCPError, types

from mapae.config.server import PromptConfig
from mapae.errors import NotFound, UsageError
from mapae.server.service import UserService

SCHEME = "knowledge://"
MARKDOWN = "text/markdown"


async def list_resources(
    service: UserService, agent: str, params: object
) -> types.ListResourcesResult:
    documents = await service.app_state.runtime.knowledge.documents(service.user)
    resources = [
        types.Resource(
            uri=f"{SCHEME}{quote(document.collection, safe='')}/{quote(document.source)}",
            name=document.source,
            title=document.title or None,
            mime_type=MARKDOWN,
        )
        for document in documents
        if not document.problem
    ]
    return types.ListResourcesResult(resources=resources)


async def list_templates(
    service: UserService, agent: str, params: object
) -> types.ListResourceTemplatesResult:
    return types.ListResourceTemplatesResult(resource_templates=[])


async def read_resource(
    service: UserService, agent: str, params: types.ReadResourceRequestParams
) -> types.ReadResourceResult:
    uri = params.uri
    collection, _, source = map(unquote, uri.removeprefix(SCHEME).partition("/"))
    try:
        text = await service.app_state.runtime.knowledge.text(service.user, collection, source)
    except NotFound:
        raise MCPError(types.INVALID_PARAMS, "There is no such resource.", {"uri": uri}) from None
    contents = types.TextResourceContents(uri=uri, text=text, mime_type=MARKDOWN)
    return types.ReadResourceResult(contents=[contents])


async def list_prompts(service: UserService, agent: str, params: object) -> types.ListPromptsResult:
    prompts = [
        types.Prompt(
            name=name,
            description=prompt.description or name,
            arguments=[
                types.PromptArgument(name=n, description=prompt.arguments.get(n), required=True)
                for n in prompt.names
            ],
        )
        for name, prompt in _prompts(service).items()
    ]
    return types.ListPromptsResult(prompts=prompts)


async def get_prompt(
    service: UserService, agent: str, params: types.GetPromptRequestParams
) -> types.GetPromptResult:
    prompt, given = _prompts(service).get(params.name), params.arguments or {}
    if prompt is None:
        raise NotFound(f"There is no prompt {params.name[:100]!r}.")
    if missing := [name for name in prompt.names if name not in given]:
        raise UsageError(f"The prompt needs {', '.join(missing)}.")
    content = types.TextContent(text=prompt.text.format_map(given))
    return types.GetPromptResult(
        description=prompt.description or None,
        messages=[types.PromptMessage(role="user", content=content)],
    )


def _prompts(service: UserService) -> dict[str, PromptConfig]:
    return {
        name: prompt
        for name, prompt in service.app_state.config.prompts.items()
        if prompt.roles is None or service.user.has_any(prompt.roles)
    }
