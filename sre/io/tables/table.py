"""A parsed list: string fields in columns, indexed by line number."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sre.errors import AmbiguousColumnsError, InputError
from sre.io.tables.headings import MISSING_VALUES, NUMBER, SEXES, infer_role
from sre.utils.arrays import Array

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class TextTable:
    """Fields stay in polars until they are requested, as millions of Python strings are slow."""

    path: Path
    line_numbers: pd.Index  # the number of each row's line
    columns: "list[pl.Series]"  # an absent field is ""
    header: list[str]  # empty without a header row
    commented_row_count: int = 0  # skipped lines that start with # and have the shape of a row

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Columns 0, 1, ... of strings, indexed by line."""
        return self.sample_rows(1)

    def sample_rows(self, step: int) -> pd.DataFrame:
        """Return every `step`th of the `rows`."""
        fields = {index: column[::step].to_numpy() for index, column in enumerate(self.columns)}
        return pd.DataFrame(fields, self.line_numbers[::step], range(len(fields)), dtype=str)

    def get_column(self, index: int) -> pd.Series:
        """Return one column of `rows`, without converting the others."""
        return pd.Series(self.columns[index].to_numpy(), self.line_numbers, str)

    def get_other_columns(self, excluded_indices: Collection[int]) -> pd.DataFrame:
        """Return the other headed columns by heading, with NaN for an empty field."""
        columns = {
            heading: self.get_column(index).mask(self.is_missing(index))
            for index, heading in enumerate(self.header)
            if heading and index not in excluded_indices
        }
        return pd.DataFrame(columns, self.line_numbers)

    def match_values(self, index: int, pattern: str) -> pd.Series:
        """Return whether each field of a column matches the whole `pattern`, ignoring case."""
        matches = self.columns[index].str.contains(f"(?i)^(?:{pattern})$")
        return pd.Series(matches.to_numpy(), self.line_numbers)

    def to_categorical(self, index: int) -> pd.Series:
        """Return a column as sorted categories, indexed by line."""
        import polars as pl

        names = self.columns[index].unique().sort()
        codes = self.columns[index].cast(pl.Enum(names)).to_physical().to_numpy()
        return pd.Series(pd.Categorical.from_codes(codes, names.to_list()), self.line_numbers)

    def raise_if_invalid(
        self, is_invalid: pd.Series, cause: str, error_type: type[InputError] = InputError
    ) -> None:
        """Raise `error_type` with the line numbers at which `is_invalid` is true, if any."""
        if not is_invalid.any():
            return
        line_numbers = is_invalid.index[is_invalid.to_numpy(dtype=bool)].tolist()
        row = int(np.argmax(self.line_numbers == line_numbers[0]))
        text = " ".join(column[row] for column in self.columns).strip()
        raise error_type(f"{cause}.", self.path, line_numbers, text)

    def get_column_names(self, indices: Iterable[int]) -> list[str | int]:
        """Return each column's heading, or else its number from 1."""
        headings = dict(enumerate(self.header))
        return [headings.get(index) or index + 1 for index in indices]

    def raise_if_ambiguous(self, indices: Sequence[int], role: str, remedy: str) -> None:
        """Raise AmbiguousColumnsError if there are several column `indices` for `role`."""
        if len(indices) > 1:
            names = self.get_column_names(sorted(indices))
            raise AmbiguousColumnsError(self.path, role, names, remedy)

    def is_missing(self, index: int) -> pd.Series:
        """Return whether each row's field in column `index` is empty."""
        return pd.Series((self.columns[index] == "").to_numpy(), self.line_numbers)

    def check_max_width(self, width: int) -> None:
        """Raise if any row has more than `width` fields."""
        is_too_wide = np.any([column != "" for column in self.columns[width:]], axis=0)
        cause = f"too many fields, where {width} are expected; correct it"
        self.raise_if_invalid(pd.Series(is_too_wide, self.line_numbers), cause)

    def find_column_indices(self, *names: str, optional: int = 0) -> dict[str, int]:
        """Return the column of each of `names`, by heading or else by position.

        The last `optional` names may be absent.
        """
        roles = [infer_role(heading) for heading in self.header]
        indices = {name: roles.index(name) for name in names if name in roles}
        unassigned = [index for index in range(len(self.columns)) if index not in indices.values()]
        required = names[: len(names) - optional]
        for name in required if self.header else names:
            if name not in indices and unassigned:
                indices[name] = unassigned.pop(0)
        is_short = pd.Series(False, self.line_numbers)
        for name in required:
            is_short |= self.is_missing(indices[name]) if name in indices else True
        self.raise_if_invalid(
            is_short, f"too few fields; each line should be '{' '.join(required)}'"
        )
        self.check_max_width(len(self.header or names))
        return indices

    def select_columns(self, *names: str, optional: int = 0) -> pd.DataFrame:
        """Return the columns that `find_column_indices` selects, indexed by line."""
        indices = self.find_column_indices(*names, optional=optional)
        columns = {name: self.rows[indices[name]] if name in indices else "" for name in names}
        return pd.DataFrame(columns, self.line_numbers)

    def index_by_key(self, frame: pd.DataFrame, key: str) -> pd.DataFrame:
        """Return `frame` indexed and sorted by `key`. Raise for conflicting duplicates."""
        frame = frame.drop_duplicates()
        self.raise_if_invalid(
            frame.duplicated(key, keep=False), f"this {key} has differing lines; keep one"
        )
        return frame.set_index(key).sort_index()

    def map_values(
        self, column: pd.Series, mapping: Mapping[str, object], description: str
    ) -> pd.Series:
        """Return `column` mapped through `mapping`, ignoring case. `description` is for errors."""
        codes, names = pd.factorize(column)
        values = pd.Series([mapping.get(name.lower()) for name in names]).take(codes)
        values = values.set_axis(column.index)
        self.raise_if_invalid(values.isna(), f"expected {description}")
        return values

    def parse_sexes(self, column: pd.Series) -> pd.Series:
        """Return `column` as "m" or "f"."""
        return self.map_values(column, SEXES, "the sex as m or f")

    def parse_numbers(self, index: int, description: str) -> pd.Series:
        """Return a column as floats, with NaN for missing values. `description` is for errors."""
        numbers = self.columns[index].cast(float, strict=False)
        if numbers.null_count() == (self.columns[index] == "").sum():
            return pd.Series(numbers.to_numpy(), self.line_numbers)
        column = self.get_column(index).str.strip()
        column = column.mask(column.str.lower().isin(MISSING_VALUES), "nan")
        self.raise_if_invalid(
            ~column.str.fullmatch(NUMBER), f"the {description} is not a number; correct the line"
        )
        commas = column[column.str.contains(",", regex=False)]
        thousands = commas.str.fullmatch(r"[-+−]?[1-9]\d{0,2},\d{3}")
        if thousands.all() or column.str.contains(".", regex=False).any():
            self.raise_if_invalid(
                commas.ne(""), f"the comma in the {description} is ambiguous; write a point"
            )
        return column.str.replace(",", ".").str.replace("−", "-").astype(np.float64)

    def filter_rows(self, mask: pd.Series | Array) -> "TextTable":
        """Return a table of the rows where `mask` is true."""
        if (flags := np.asarray(mask)).all():
            return self
        columns = [column.filter(flags) for column in self.columns]
        return replace(self, line_numbers=self.line_numbers[flags], columns=columns)
