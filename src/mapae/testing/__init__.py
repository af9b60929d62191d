"""A model that says what a test tells it to: in the test's process, or behind a loopback URL."""

from mapae.testing.model import ScriptedModel
from mapae.testing.openai_format import Chunks, Dropped, HttpError, Raw, raw_call
from mapae.testing.script import call
from mapae.testing.server import ScriptedServer

__all__ = [
    "Chunks",
    "Dropped",
    "HttpError",
    "Raw",
    "ScriptedModel",
    "ScriptedServer",
    "call",
    "raw_call",
]
