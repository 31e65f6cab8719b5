"""Rows that are held column by column, for a history that is too long to be kept as a dict for each row."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast, overload

import numpy as np
from numpy.typing import NDArray

from bench_core.rows import RowT

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]  # says something of each row


class Coded(NamedTuple):
    """One column, as its values and the code of each row among them. So rows that share a value share its cost."""

    values: NDArray[np.object_]
    codes: NDArray[np.int32]

    @classmethod
    def of(cls, values: Sequence[Any], codes: Sequence[int] | None = None) -> "Coded":
        """Hold some values. With no `codes`, each is that of one row."""
        table = np.fromiter(values, object, len(values))  # `np.array` would take a list among them for another axis
        return cls(table, np.arange(len(values), dtype=np.int32) if codes is None else np.array(codes, np.int32))


class Rows(Sequence[RowT]):
    """A sequence of rows that never changes. A slice or a selection shares its columns, and so costs little.

    Each row is made anew when it is asked for, so compare rows by their keys, and never with `is`. To go through many
    rows, use `column` or `test`, which are far faster than a loop over them.
    """

    def __init__(self, columns: Mapping[str, Coded], places: Indices | None = None) -> None:
        """`places` says where in the columns each row is. With none, it has all their rows."""
        self._columns = columns
        self._places = np.arange(len(next(iter(columns.values())).codes)) if places is None else places

    @classmethod
    def of(cls, rows: Sequence[RowT], names: Iterable[str] = ()) -> "Rows[RowT]":
        """Hold these columns of some rows, or with no `names`, those that the first row has."""
        return cls({name: Coded.of([row[name] for row in rows]) for name in names or rows[0]})

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, index: int) -> RowT: ...

    @overload
    def __getitem__(self, index: slice) -> "Rows[RowT]": ...

    def __getitem__(self, index: int | slice) -> "RowT | Rows[RowT]":
        if isinstance(index, slice):
            return Rows(self._columns, self._places[index])
        return self._row(self._places.item(index))

    def __iter__(self) -> Iterator[RowT]:
        return map(self._row, self._places.tolist())

    def column(self, name: str) -> list[Any]:
        """Give each row's value of one column."""
        values, codes = self._coded(name)
        found: list[Any] = values.take(codes).tolist()
        return found

    def values(self, *names: str) -> Iterator[tuple[Any, ...]]:
        """Give each row's values of some columns."""
        return zip(*map(self.column, names), strict=True)

    def test(self, name: str, holds: Callable[[Any], object] = bool) -> Mask:
        """Say for each row whether something holds of its value. It may be asked of the column's other values too."""
        values, codes = self._fewest_values(name)
        return np.fromiter(map(holds, values), bool, len(values)).take(codes)

    def at(self, indices: Sequence[int] | Indices) -> "Rows[RowT]":
        """Select rows by their indices, in that order."""
        return Rows(self._columns, self._places.take(np.asarray(indices, np.intp)))

    def where(self, mask: Mask) -> "Rows[RowT]":
        """Select the rows of which a mask is true."""
        return Rows(self._columns, self._places[mask])

    def having(self, name: str, holds: Callable[[Any], object] = bool) -> "Rows[RowT]":
        """Select the rows that pass a `test`."""
        return self.where(self.test(name, holds))

    def sorted_by(self, *names: str) -> "Rows[RowT]":
        """Order the rows by some columns, with nulls first, as SQL does."""
        return self.at(np.lexsort([self._ranks(name) for name in reversed(names)]))

    def grouped(self, *names: str) -> "list[Rows[RowT]]":
        """Split the rows into those that agree in some columns. The groups are in the order of their first rows."""
        if not self:
            return []
        keys = [self._ranks(name) for name in names]
        order = np.lexsort(keys)
        changes = np.any([np.diff(key.take(order)) for key in keys], axis=0)
        groups = np.split(order, np.flatnonzero(changes) + 1)
        return [self.at(indices) for indices in sorted(groups, key=lambda indices: indices[0])]

    def by(self, name: str) -> "dict[Any, Rows[RowT]]":
        """Give the rows that have each value of a column."""
        return {rows[:1].column(name)[0]: rows for rows in self.grouped(name)}

    def with_only(self, names: Iterable[str]) -> "Rows[RowT]":
        """Give the same rows with only some of their columns."""
        return Rows({name: self._columns[name] for name in names}, self._places)

    def with_values(self, name: str, changed: Mapping[int, Any]) -> "Rows[RowT]":
        """Give the same rows, but with other values of one column at some indices."""
        values, codes = self._columns[name]
        added = {value: code for code, value in enumerate(dict.fromkeys(changed.values()), start=len(values))}
        codes = codes.copy()
        codes[self.at(list(changed))._places] = [added[value] for value in changed.values()]
        return Rows({**self._columns, name: Coded(Coded.of([*values, *added]).values, codes)}, self._places)

    def _row(self, place: int) -> RowT:
        return cast(RowT, {name: values[codes.item(place)] for name, (values, codes) in self._columns.items()})

    def _coded(self, name: str) -> tuple[NDArray[np.object_], NDArray[np.int32]]:
        values, codes = self._columns[name]
        return values, codes.take(self._places)

    def _fewest_values(self, name: str) -> tuple[list[Any], NDArray[np.integer[Any]]]:
        """Give a column's values and the rows' codes, or each row's own value if there are fewer rows than values."""
        values, codes = self._coded(name)
        if len(values) < len(codes):
            return values.tolist(), codes
        return values.take(codes).tolist(), np.arange(len(codes))

    def _ranks(self, name: str) -> NDArray[np.unsignedinteger[Any]]:
        """Give each row a number that sorts and compares as its value does."""
        values, codes = self._fewest_values(name)
        if None in values:
            values = [(value is not None, value) for value in values]
        order = np.array(sorted(range(len(values)), key=values.__getitem__), np.intp)
        ordered = Coded.of(values).values.take(order)
        ranks = np.zeros(len(values), np.min_scalar_type(len(values)))  # NumPy sorts small integers much faster
        ranks[order[1:]] = np.cumsum(ordered[1:] != ordered[:-1])
        return ranks.take(codes)
