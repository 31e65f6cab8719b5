"""An image reference, in its parts."""

import re
from dataclasses import dataclass

from bench_core.errors import BadInput

_REFERENCE = re.compile(
    r"(?:(?P<host>localhost(?::\d+)?|[\w-]+(?:\.[\w-]+)+(?::\d+)?|[\w-]+:\d+)/)?"
    r"(?P<repository>[a-z0-9][a-z0-9._/-]*)(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Reference:
    """An image reference such as `host/repository:tag@digest`."""

    host: str
    repository: str
    tag: str
    digest: str | None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        """Split a reference, filling in Docker's defaults, or raise `BadInput`."""
        if not (parts := _REFERENCE.fullmatch(text)):
            raise BadInput(
                f"{text!r} is not an image reference. Write it as host/repository:tag, the repository in lower case."
            )
        host = parts["host"] or "docker.io"
        repository = parts["repository"]
        official = host == "docker.io" and "/" not in repository
        return cls(host, f"library/{repository}" if official else repository, parts["tag"] or "latest", parts["digest"])
