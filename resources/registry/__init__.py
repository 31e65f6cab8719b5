"""The registries that hold a project's images."""

from dataclasses import dataclass

from bench_core.image import Reference
from bench_core.project import Project


@dataclass(frozen=True)
class Lookup:
    """A registry's answer about one image: its digest, or the problem."""

    digest: str | None = None
    missing: bool = False  # the registry answered, and has no such image
    problem: str | None = None


class Registry:
    """Looks up images' digests and labels, logging in to each host as `bench.yaml` says."""

    def __init__(self, project: Project) -> None:
        self._project = project

    def look_up(self, image: str, retry: bool = True) -> Lookup:
        """Find the digest that a reference stands for now. Without `retry`, make one short try."""
        from resources.registry import oci  # requests is slow to import

        reference = Reference.parse(image)
        self._project.require("registries", reference.host)
        return oci.look_up(reference, self._project.settings.registries.get(reference.host), retry)

    def labels(self, image: str) -> dict[str, str]:
        """Read an image's labels and annotations, or raise `BadInput`."""
        from resources.registry import oci

        reference = Reference.parse(image)
        self._project.require("registries", reference.host)
        return oci.labels(reference, self._project.settings.registries.get(reference.host))
