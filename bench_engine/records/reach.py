"""Work out which keys and folders can hold the runs that some selectors name, so that no other has to be read."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from bench_core.corrections import Corrections
from bench_core.project import may_name_a_suite
from resources.services import Services
from resources.storage import keys
from resources.warehouse.schema import ATTEMPTS, RESULT_TABLES


class Reach:
    """The part of the store and of the warehouse that selectors can reach. It may hold other runs too, but lacks none.

    Only a record tells which suite its run was in, so a suite's name reaches everything.
    """

    def __init__(self, services: Services, corrections: Corrections, selectors: Sequence[str]) -> None:
        self._attempts = services.attempts
        self.cells: list[str] | None = None  # the present keys and their former ones. None stands for all
        self._unselected: set[str] | None = None  # None if no folder but those of `cells` can be reached
        if any(selector == "*" or may_name_a_suite(selector) for selector in selectors):
            return
        known = set(selectors)
        has_a_glob = any(sign in selector for selector in selectors for sign in "*?[")
        if has_a_glob:
            known |= services.project.cells.keys()
            known |= {key for rename in corrections.renames for pair in rename.keys.items() for key in pair}
            known |= {key for table in (ATTEMPTS, *RESULT_TABLES) for key in services.warehouse.distinct(table, "cell")}
        present = {key for key in known if key in selectors or any(fnmatchcase(key, each) for each in selectors)}
        self.cells = sorted(present.union(*map(corrections.former_keys, present)))
        if has_a_glob:
            self._unselected = known.difference(self.cells)

    def stored(self) -> Iterator[tuple[str, str]]:
        """List the attempts as `Attempts.stored` does. A glob also reaches each folder whose key is not known."""
        if self._unselected is None:
            return self._attempts.stored(self.cells)
        passed_over = set(map(keys.cell_folder, self._unselected))
        return self._attempts.stored_in(folder for folder in self._attempts.folders() if folder not in passed_over)
