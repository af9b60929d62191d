"""The `file_read` tool, which reads text files from one folder."""

import math
import os
from pathlib import Path

from mapae.config import Config
from mapae.config.sources import FileReadConfig
from mapae.errors import did_you_mean
from mapae.sources.python.functions import tool
from mapae.tools import ToolError
from mapae.values import JsonObject

MAX_BYTES = 50_000_000


class FileReader:
    def __init__(self, config: Config, settings: FileReadConfig) -> None:
        self._settings = settings
        self._root = config.path(settings.folder).resolve()
        if not self._root.is_dir():
            raise config.error(
                ("builtins", "file_read", "folder"), f"{self._root} is not a folder."
            )
        self._secrets = config.secret_files

    @tool(risk="read")
    def file_read(self, path: str, page: int = 1) -> JsonObject:
        """Read a text file.

        Args:
            path: The file's name, or . to list the files.
            page: For a long file.
        """
        try:
            target = self._root / path.replace("\\", "/")
            if not self._is_allowed(target):
                raise ToolError("That path is outside the files that may be read.")
            text = "\n".join(self._list_folder(target)) if target.is_dir() else self._read(target)
        except UnicodeDecodeError:
            raise ToolError(f"The file is not {self._settings.encoding} text.") from None
        except OSError as error:
            raise ToolError(f"The file cannot be read: {error.strerror}.") from None
        except ValueError:
            raise ToolError("That is not a file name.") from None
        size = self._settings.page
        pages = max(1, math.ceil(len(text) / size))
        if not 1 <= page <= pages:
            raise ToolError(f"The pages are 1 to {pages}.")
        return {"text": text[(page - 1) * size : page * size], "page": page, "pages": pages}

    def _is_allowed(self, path: Path) -> bool:
        """Refuse paths outside the folder, key files, and hidden files such as `.env`."""
        real = Path(os.path.realpath(path))
        return (
            real.is_relative_to(self._root)
            and real == Path(os.path.realpath(real))  # a symlink loop is only partly resolved
            and not any(part.startswith(".") for part in real.relative_to(self._root).parts)
            and not real.name.lower().startswith("master.key")  # of any journal
            and not any(real.exists() and s.exists() and real.samefile(s) for s in self._secrets)
        )

    def _list_folder(self, folder: Path) -> list[str]:
        entries = filter(self._is_allowed, folder.iterdir())
        return sorted(entry.name + "/" * entry.is_dir() for entry in entries)

    def _read(self, file: Path) -> str:
        if not file.is_file():
            listable = self._is_allowed(file.parent) and file.parent.is_dir()
            hint = did_you_mean(file.name, self._list_folder(file.parent)) if listable else ""
            raise ToolError(f"There is no such file.{hint}")
        if file.stat().st_size > MAX_BYTES:
            raise ToolError(f"The file is larger than {MAX_BYTES:,} bytes.")
        return file.read_text(self._settings.encoding)
