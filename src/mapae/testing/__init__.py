"""Scripted models for tests, in the test's own process or behind a loopback URL."""

from mapae.messages import Message, ToolCall, Usage
from mapae.models.base import ModelError, Reply, Request
from mapae.testing.model import ScriptedModel
from mapae.testing.openai_format import Chunks, Dropped, HttpError, Raw, raw_call
from mapae.testing.script import call
from mapae.testing.server import ScriptedServer

__all__ = [
    "Chunks",
    "Dropped",
    "HttpError",
    "Message",
    "ModelError",
    "Raw",
    "Reply",
    "Request",
    "ScriptedModel",
    "ScriptedServer",
    "ToolCall",
    "Usage",
    "call",
    "raw_call",
]
