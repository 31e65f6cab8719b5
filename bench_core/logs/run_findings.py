"""What the streams of one run share: their trainings, and what could not be read."""

from dataclasses import dataclass, field

from bench_core.logs.library_steps import LibrarySteps
from bench_core.logs.model import Training

_COMPARED_REPEATS = 2000  # of a run, wherever they are, before any is taken by its number alone


@dataclass
class RunFindings:
    """What all the streams of one run have found so far, and what its suite expects of them."""

    expected_steps: int | None = None
    expected_trainings: int | None = None
    keeps_scalars: bool = False
    ignores_signals: bool = False
    trainings: list[Training] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    flags: dict[str, str] = field(default_factory=dict)
    compile_figures: dict[str, float] = field(default_factory=dict)
    library_steps: LibrarySteps = field(default_factory=LibrarySteps)
    streams_made: int = 0
    repeats_compared: int = 0
    unreadable_lines: int = 0
    first_unreadable: str = ""  # why, and the line
    damaged_files: dict[str, str] = field(default_factory=dict)  # by name, a sentence on what was lost

    @property
    def has_many_repeats(self) -> bool:
        """Whether so many repeats of steps have been compared that further ones may be passed over."""
        return self.repeats_compared >= _COMPARED_REPEATS

    @property
    def left_out(self) -> str | None:
        """What could not be read of files and of lines, if anything."""
        sentences = list(self.damaged_files.values())[:1]
        if len(self.damaged_files) > 1:
            sentences.append(f"In all, {len(self.damaged_files):,} files are damaged.")
        if self.unreadable_lines > 1:
            sentences.append(f"{self.unreadable_lines:,} lines were left out. The first {self.first_unreadable}")
        elif self.unreadable_lines:
            sentences.append(f"A line was left out that {self.first_unreadable}")
        return " ".join(sentences) or None
