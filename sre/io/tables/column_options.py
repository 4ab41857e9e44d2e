"""The values of --columns and --labels, resolved against a table."""

from collections.abc import Sequence
from itertools import count

from sre.errors import InputError, build_unknown_name_error, format_examples
from sre.io.tables.headings import infer_role, is_role_excluded, normalise_label
from sre.io.tables.table import TextTable

ColumnIndices = dict[str, int]  # role -> column; further scores have the roles score2, score3...
LabelValues = tuple[str, str]  # the normalised labels of a target and of a non-target

ROLES = (
    *("model", "test", "score", "label"),
    *("claimed", "real", "attack", "channel", "sex", "decision"),
)
MAX_LABEL_VALUES = 10  # distinct values of a column that --labels can identify


def split_named_columns(columns: str | None) -> list[tuple[str, str]]:
    """Return the (role, heading) pairs of "score=ecapa,label=truth"; none for a positional form."""
    if not columns or "=" not in columns:
        return []
    items = [item.partition("=") for item in columns.split(",")]
    if not all(role.strip() and heading.strip() for role, _, heading in items):
        raise InputError(
            f"Invalid columns '{columns}'. Write every item as ROLE=HEADING, such as "
            "score=ecapa,label=truth; repeat score= for several systems."
        )
    return [(_parse_role(role), heading.strip()) for role, _, heading in items]


def parse_columns(table: TextTable, columns: str) -> ColumnIndices:
    """Return the indices that `columns` selects, by position or as ROLE=HEADING."""
    if named := split_named_columns(columns):
        pairs = [(role, _find_heading(table, heading)) for role, heading in named]
    else:
        roles = [_parse_role(name) for name in columns.split(",")]
        if len(roles) != len(table.columns):
            raise InputError(
                f"'{columns}' names {len(roles)} columns, and {table.path} has "
                f"{len(table.columns)}. Write - for a column to skip, or use ROLE=HEADING."
            )
        pairs = [(role, index) for index, role in enumerate(roles) if role != "-"]
    indices = {role: index for role, index in pairs if role != "score"}
    indices |= assign_score_roles([index for role, index in pairs if role == "score"])
    if len(set(indices.values())) < len(pairs):
        raise InputError(f"'{columns}' repeats a column, or a role other than score. Remove one.")
    return indices


def assign_score_roles(score_indices: Sequence[int]) -> ColumnIndices:
    """Return {"score": first index, "score2": second index, ...}."""
    pairs = zip(count(1), score_indices)
    return {"score" if number == 1 else f"score{number}": index for number, index in pairs}


def get_score_roles(indices: ColumnIndices) -> list[str]:
    """Return the roles of the score columns, in the order of their systems."""
    return [role for role in indices if role.startswith("score")]


def parse_label_values(labels: str | Sequence[object] | None) -> LabelValues | None:
    """Return the value of --labels, "TARGET,NONTARGET" or a pair, in normalised form."""
    if labels is None:
        return None
    words = labels.split(",") if isinstance(labels, str) else labels
    values = [normalise_label(str(word).strip()) for word in words]
    if len(values) != 2 or values[0] == values[1] or not all(values):
        raise InputError(
            f"Invalid --labels '{labels}'. Give the target's label and then the non-target's, "
            "such as --labels 1,2."
        )
    return values[0], values[1]


def has_label_values(table: TextTable, index: int, labels: LabelValues) -> bool:
    """Return whether both `labels` occur in column `index`."""
    return set(labels) <= set(map(normalise_label, table.columns[index].unique()))


def find_label_column(
    table: TextTable, labels: LabelValues, assigned: ColumnIndices, remedy: str
) -> ColumnIndices:
    """Return {"label": index} for the one unassigned column that has both `labels`, if any."""
    indices = [
        index
        for index, column in enumerate(table.columns)
        if index not in assigned.values()
        and not (table.header and is_role_excluded(table.header[index], "label"))
        and column.n_unique() <= MAX_LABEL_VALUES
        and has_label_values(table, index, labels)
    ]
    table.raise_if_ambiguous(indices, "label", remedy)
    return {"label": indices[0]} if indices else {}


def build_missing_labels_error(
    table: TextTable, indices: ColumnIndices, labels: LabelValues
) -> InputError:
    """Return the error for `labels` that the label column in `indices`, or any column, lacks."""
    cause = "no label column has both"
    if "label" in indices:
        values = table.columns[indices["label"]].unique().sort()
        cause = f"the label column has the values {format_examples(values)}"
    return InputError(
        f"--labels names '{labels[0]}' and '{labels[1]}', but {cause}. Correct --labels, or name "
        "the column as label=HEADING in --columns or --key-columns.",
        table.path,
    )


def _parse_role(name: str) -> str:
    name = name.strip().lower()
    role = name if name in ROLES else infer_role(name) or name
    if role not in (*ROLES, "-"):
        raise build_unknown_name_error("role of a column", role, [*ROLES, "-"])
    return role


def _find_heading(table: TextTable, name: str) -> int:
    """Return the column with the heading `name`, in any letter case, or with that number from 1."""
    indices = [index for index, heading in enumerate(table.header) if heading == name]
    indices = indices or [i for i, h in enumerate(table.header) if h.lower() == name.lower()]
    if len(indices) > 1:
        numbers = " and ".join(str(index + 1) for index in indices)
        message = f"columns {numbers} have the heading '{name}'. Give a column number instead."
        raise InputError(message, table.path)
    if indices:
        return indices[0]
    if name.isdecimal() and 1 <= int(name) <= len(table.columns):
        return int(name) - 1
    if table.header:
        raise InputError(str(build_unknown_name_error("heading", name, table.header)), table.path)
    raise InputError(
        f"no header row has the heading '{name}'. Give a column number from 1 to "
        f"{len(table.columns)} instead.",
        table.path,
    )
