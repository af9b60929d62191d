"""The built-in tools that depend only on the config."""

from mapae.config import Config
from mapae.sources.builtins.calculator import calculate
from mapae.sources.builtins.clock import Clock
from mapae.sources.builtins.file_read import FileReader
from mapae.sources.python.functions import as_tool
from mapae.tools import Tool


def standard_tools(config: Config) -> list[Tool]:
    tools = [as_tool(Clock(config.zone).get_current_time), as_tool(calculate)]
    if config.builtins.file_read:
        tools.append(as_tool(FileReader(config, config.builtins.file_read).file_read))
    if config.builtins.web_search:
        from mapae.sources.builtins.web_search import WebSearch

        tools.append(as_tool(WebSearch(config, config.builtins.web_search).web_search))
    return tools
