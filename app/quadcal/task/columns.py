"""Defines `Columns`, by which a version reads rows in the layout of the file that it was fitted on."""

from collections.abc import Container, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from quadcal.task.omitted import omitted_if
from quadcal.task.paths import with_paths
from quadcal.task.rows import is_reserved


class Columns(BaseModel):
    """Names the columns of the file that a version was fitted on."""

    model_config = ConfigDict(frozen=True)

    names: dict[str, str] = Field(description="The column of each field, and of `label`.")
    ignored: list[str] = Field(
        default=[],
        description="Columns that were not read, although they have the name of a field "
        "or could have held a multilabel task's labels.",
    )
    positions: list[str] = omitted_if(
        [], "The label of each place, if the file gave its labels as lists of zeros and ones."
    )

    def source(self, field: str, keys: Container[str]) -> str:
        """Return the key that holds a field. Its own name wins, unless the fit passed over such a column."""
        column = self.names.get(field, field)
        return column if column in keys and (field not in keys or field in self.ignored) else field

    def apply(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the row with its values also under their fields' names."""
        # A file's header is read without the spaces around its names, but a data frame keeps them.
        row = {**{key.strip(): value for key, value in row.items()}, **row}
        row = with_paths(row, [name for name in self.names.values() if "." in name])
        sources = {field: key for field in self.names if (key := self.source(field, row)) in row}
        # A column with a reserved name, such as `choices`, was read as text and has no other meaning.
        taken = {key for field, key in sources.items() if key != field and key != "id" and is_reserved(key)}
        kept = {key: value for key, value in row.items() if key not in taken}
        return kept | {field: row[key] for field, key in sources.items()}
