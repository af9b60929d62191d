"""Finds the character encoding that a request or a response declares."""

import re
from email.message import Message

import webencodings

_XML_DECLARATION = re.compile(r"""\s*<\?xml\s[^>]*?encoding\s*=\s*["']([\w.:-]+)""")
# Java's and Python's names for the web's EUC-KR, which the web's table of labels lacks.
_KOREAN_LABELS = {"cp949", "ms949", "uhc", "x-windows-949", "euc_kr", "euckr"}


def declared_charset(content_type: str, start: str = "") -> str:
    """Return the label in a Content-Type, or else in the XML declaration at a body's `start`."""
    header = Message()
    header["Content-Type"] = content_type
    declaration = _XML_DECLARATION.match(start[:200])
    return header.get_content_charset() or (declaration[1] if declaration else "")


def web_encoding(label: str) -> webencodings.Encoding | None:
    """Look a label up as browsers do. EUC-KR, for one, then has all 11,172 Hangul syllables."""
    return webencodings.lookup("euc-kr" if label.lower() in _KOREAN_LABELS else label)


def decode(content: bytes, content_type: str, default: str) -> str:
    """Decode a body by its byte order mark, its declared charset or `default`. Raises if bad."""
    declared = web_encoding(declared_charset(content_type, content[:200].decode("latin-1")))
    return str(webencodings.decode(content, declared or web_encoding(default), "strict")[0])
