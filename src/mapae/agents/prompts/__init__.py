"""Renders the prompt templates in this folder."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from mapae.values import to_text

_TEMPLATES = Environment(
    loader=PackageLoader("mapae.agents", "prompts"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters["text"] = to_text


def prompt(template: str, /, **values: object) -> str:
    return _TEMPLATES.get_template(f"{template}.md").render(values).strip()
