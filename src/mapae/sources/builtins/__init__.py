"""The built-in tools that need nothing but the config."""

from mapae.config import Config
from mapae.sources.builtins.calculator import calculate
from mapae.sources.builtins.clock import Clock
from mapae.sources.builtins.files import Folder
from mapae.sources.functions import as_tool
from mapae.tools import Tool


def standard_tools(config: Config) -> list[Tool]:
    tools = [as_tool(Clock(config.zone).get_current_time), as_tool(calculate)]
    if config.builtins.file_read:
        tools.append(as_tool(Folder(config, config.builtins.file_read).file_read))
    if config.builtins.web_search:
        from mapae.sources.builtins.search import Web

        tools.append(as_tool(Web(config, config.builtins.web_search).web_search))
    return tools
