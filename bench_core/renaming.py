"""Work out which keys a rename moves, and suggest one for history that no cell owns."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from bench_core.catalogue import Catalogue
from bench_core.catalogue.hardware import keys_on_the_same_chip
from bench_core.cell import Cell, hardware_in
from bench_core.errors import BadInput, suggest
from bench_core.rows import AttemptRow

_MOST_SHOWN = 10
_MOST_CHOICES = 4
_KEYS_FOR_A_HINT = 500
_MOST_SHARED_NIGHTS = 2  # of an old key and its new one, around the edit


def keys_to_move(old: str, new: str, with_history: Collection[str], cells: Collection[str]) -> dict[str, str]:
    """Give each key with history that OLD matches, with its key under NEW. A `*` in both stands for the same text."""
    if old.count("*") > 1 or old.count("*") != new.count("*"):
        raise BadInput("OLD and NEW must each hold one *, or neither may. Put them in quotes, as in '*/nightly'.")
    if old == new:
        raise BadInput("OLD and NEW are the same.")
    start, star, end = old.partition("*")
    moves = {}
    for key in sorted(with_history):
        if not star and key == old:
            moves[key] = new
        elif star and key.startswith(start) and key[len(start) :].endswith(end):
            moves[key] = new.replace("*", key[len(start) : len(key) - len(end)])
    if not moves:
        unowned = [key for key in with_history if key not in cells] or list(with_history)
        hint = _hint(old, unowned) if unowned else "There are no runs."
        raise BadInput(f"No history has the key {old!r}. {hint}")
    if not any(key in cells for key in moves.values()):
        wanted = next(iter(moves.values()))
        hint = _hint(wanted, cells)
        raise BadInput(f"No suite has the cell {wanted!r}. Edit the suite first. {hint}")
    return moves


def _hint(key: str, known: Iterable[str]) -> str:
    alike = keys_on_the_same_chip(key, known)
    return suggest(key, alike[:_KEYS_FOR_A_HINT]) if alike else "None has that hardware."


def other_hardware(old: str, new: str, catalogue: Catalogue) -> str | None:
    """Name the hardware of the key `old`, if that of `new` is known to have other chips, or another number of them."""
    before, after = (catalogue.hardware(hardware_in(key)) for key in (old, new))
    is_other = before.chip and after.chip and (before.chip.name, before.chips) != (after.chip.name, after.chips)
    return hardware_in(old) if is_other else None


def require_one_history(moves: Mapping[str, str], attempts: Iterable[AttemptRow]) -> None:
    """Refuse to merge two cells that ran side by side, since one's runs would pass for the other's recovery."""
    nights: dict[str, set[str]] = defaultdict(set)
    for row in attempts:
        if not row["excluded"] and row["status"] != "missed":
            nights[row["cell"]].add(row["night"])
    for old, new in moves.items():
        shared = sorted(nights[old] & nights[new])
        if new not in moves and len(shared) > _MOST_SHARED_NIGHTS:
            raise BadInput(
                f"{old} and {new} both ran on {len(shared):,} nights, from {shared[0]} to {shared[-1]}, so they are "
                "two cells. To merge them all the same, first exclude one's runs of those nights. Nothing is renamed."
            )


def rename_suggestions(attempts: Iterable[AttemptRow], cells: Mapping[str, Cell]) -> Iterator[str]:
    """Describe the history whose cell has left its suite while a like one has come. `attempts` are oldest first."""
    return (text for text, has_an_heir in _unowned(attempts, cells) if has_an_heir)


def notes_on_unowned_history(attempts: Iterable[AttemptRow], cells: Mapping[str, Cell]) -> Iterator[str]:
    """Describe the history that no cell owns, with the rename that would give it one. `attempts` are oldest first."""
    return (text for text, _ in _unowned(attempts, cells))


def _unowned(attempts: Iterable[AttemptRow], cells: Mapping[str, Cell]) -> Iterator[tuple[str, bool]]:
    nights: dict[str, list[str]] = defaultdict(list)
    for row in attempts:
        if not row["excluded"]:
            nights[row["cell"]].append(row["night"])
    unowned = sorted((key for key in nights if key not in cells), key=lambda key: nights[key][-1], reverse=True)
    for key in unowned[:_MOST_SHOWN]:
        last = nights[key][-1]
        # A cell that ran beside it is another benchmark, and not its new name.
        newer = [other for other in cells if other not in nights or nights[other][0] >= last]
        heirs = _likeliest_heirs(key, newer)
        text = f"No cell owns the history of {key}: {len(nights[key]):,} attempts, to {last}."
        if len(heirs) == 1:
            yield f"{text} If that is its new key, run: bench rename {shlex.join([key, *heirs])}", True
        elif heirs:
            choices = ", ".join(heirs[:_MOST_CHOICES]) + (", …" if len(heirs) > _MOST_CHOICES else "")
            yield f"{text} If it is now one of {choices}, run: bench rename {shlex.quote(key)} NEW", True
        else:
            yield f"{text} If it has a new key, run: bench rename {shlex.quote(key)} NEW", False
    if len(unowned) > _MOST_SHOWN:
        yield f"No cell owns the history of {len(unowned) - _MOST_SHOWN:,} more keys. `bench rename` takes a *.", False


def _likeliest_heirs(key: str, candidates: Iterable[str]) -> list[str]:
    """Pick the keys that add parts to this one, else those that drop some, else those that differ in one."""
    parts = key.split("/")
    by_distance = defaultdict(list)
    for candidate in candidates:
        theirs = candidate.split("/")
        lost = [at for at, part in enumerate(parts) if part not in theirs]
        is_shortened = set(theirs) < set(parts)
        if not lost or is_shortened:
            by_distance[0 if not lost else 1].append(candidate)
        elif len(lost) == 1 and len(theirs) == len(parts):
            by_distance[2].append(candidate)
    return by_distance[min(by_distance)] if by_distance else []
