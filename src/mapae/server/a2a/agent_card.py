"""Builds the A2A agent card, which describes an agent to other agents."""

from importlib.metadata import version
from urllib.parse import quote

from a2a import types
from a2a.server.request_handlers.response_helpers import agent_card_to_dict

from mapae.server.state import AppState
from mapae.sources.a2a import PLACEHOLDER_EXTENSION
from mapae.values import JsonObject


def build_agent_card(app_state: AppState, name: str) -> JsonObject:
    """Build the card from descriptions only. Instructions and tools are not disclosed."""
    agents = app_state.config.agent_configs()
    url = f"{app_state.url}/a2a/{quote(name, safe='')}"
    specialists = agents[name].agents if agents[name].pattern == "router" else []

    def describe(agent: str) -> str:
        return agents[agent].description or f"The agent {agent}."

    bearer = types.HTTPAuthSecurityScheme(scheme="bearer")
    card = types.AgentCard(
        name=name,
        description=describe(name),
        version=version("mapae"),
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=revision)
            for revision in ("1.0", "0.3")
        ],
        capabilities=types.AgentCapabilities(
            streaming=True,
            push_notifications=False,
            extensions=[types.AgentExtension(uri=PLACEHOLDER_EXTENSION)],
        ),
        security_schemes={"bearer": types.SecurityScheme(http_auth_security_scheme=bearer)},
        security_requirements=[types.SecurityRequirement(schemes={"bearer": types.StringList()})],
        default_input_modes=["text/plain", "application/json"],
        default_output_modes=["text/plain", "application/json"],
        skills=[
            types.AgentSkill(id=agent, name=agent, description=describe(agent), tags=[agent])
            for agent in specialists or [name]
        ],
    )
    return agent_card_to_dict(card)
