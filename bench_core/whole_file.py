"""Replace a file so that a full disk or a power cut leaves the old content whole."""

import os
import secrets
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def write_whole(path: Path, chunks: Iterable[bytes]) -> None:
    """Replace a file's content, keeping its permissions. Readers see the old content, or all of the new."""
    if path.exists() and not path.is_file():  # such as /dev/stdout, which has no content to keep
        with path.open("wb") as stream:
            stream.writelines(chunks)
        return
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):  # the file is new, or its file system has no permissions
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            draft.unlink()
