"""What a cluster is asked to run for one attempt."""

from contextlib import suppress
from dataclasses import dataclass

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.verdict import Ending
from bench_core.catalogue import Catalogue
from bench_core.catalogue.hardware import Hardware
from bench_core.config.environment import expand
from bench_core.config.suite_file import ConvertStage, Stage
from bench_core.config.values import duration_text
from bench_core.errors import BadInput
from bench_core.manifests.placement import placement_of
from bench_core.manifests.release import Release

SHELL = ("bash", "-e", "-o", "pipefail", "-c")


@dataclass(frozen=True)
class Workload:
    """One attempt's stage and hardware, for a cluster to run.

    It is made from the attempt's record alone, so that a launch which adopts it does not depend on today's suite.
    """

    attempt: Attempt
    stage: Stage
    hardware: Hardware
    release: Release | None = None  # what Helm rendered, which only submitting needs

    @classmethod
    def of(cls, attempt: Attempt, catalogue: Catalogue) -> "Workload":
        """Make an attempt's workload, without rendering any chart."""
        stage = (ConvertStage if attempt.stage == "convert" else Stage).model_validate(attempt.recipe[attempt.stage])
        return cls(attempt, stage, catalogue.hardware(attempt.hardware))

    @property
    def name(self) -> str:
        """Its name on the cluster."""
        return self.attempt.run_name

    @property
    def image(self) -> str:
        """The image to run.

        It is pinned where the digest is known, so that a tag which moves cannot change what runs.
        """
        reference = self.attempt.image_ref or ""
        digest = self.attempt.image_digest
        return f"{reference.partition('@')[0]}@{digest}" if digest else reference

    def variables(self, output_uri: str) -> dict[str, str]:
        """Give the command's environment, which is the only way that values reach it.

        It may hold secrets, so it is never stored.
        """
        attempt = self.attempt
        sweep = {} if attempt.stage == "convert" else attempt.recipe["sweep"]
        ours = {"BENCH_RUN_NAME": self.name, "BENCH_IMAGE": self.image, "BENCH_OUTPUT": output_uri}
        checkpoint = {"BENCH_CHECKPOINT": attempt.checkpoint_uri} if attempt.checkpoint_uri else {}
        env = {name: expand(value) for name, value in self.stage.env.items()}
        return self._facts | env | sweep | ours | checkpoint

    @property
    def _facts(self) -> dict[str, str]:
        """What it runs, and on what. A count that is unknown is left unset, and a suite's own variable wins."""
        hosts = None
        with suppress(BadInput):
            hosts = placement_of(self.hardware).pods
        facts = {
            "BENCH_MODEL": self.attempt.recipe["model"],
            "BENCH_HARDWARE": self.attempt.hardware,
            "BENCH_CHIPS": self.hardware.chips,
            "BENCH_HOSTS": hosts,
            "BENCH_SLICES": self.hardware.slices,
            "BENCH_NIGHT": self.attempt.night,
        }
        return {name: str(value) for name, value in facts.items() if value and name not in self.stage.secrets}

    @property
    def worst_case(self) -> float:
        """Its chip-hours if it runs to its timeout. They are infinite if its number of chips is unknown."""
        return self.hardware.most_chip_hours(self.stage.timeout)

    def out_of_time(self) -> Ending:
        """Make the ending for when it runs past its timeout."""
        return Ending(
            failure="time_limit", message=f"It ran past its `timeout` of {duration_text(self.stage.timeout)}."
        )
