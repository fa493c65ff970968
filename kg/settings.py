"""The options of `import`, which every command that reads a file shares."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from kg.closure import MAX_DERIVED
from kg.common.settings import Settings, Texts, flag_of, option
from kg.readers.reading import LIST_MARKS, MAX_BYTES, Options, clean

MAX_MINED, MAX_MINED_PATHS = 200, 200_000_000
"""The most constraints that are mined, and the most paths that mining follows."""


def _as_columns(given: Any) -> Any:
    if not isinstance(given, str | list | tuple):
        return given
    return [str(name).strip() for name in (given.split(",") if isinstance(given, str) else given)]


Columns = Annotated[tuple[str, ...], BeforeValidator(_as_columns)]


class ImportSettings(Settings):
    """From what was read to a graph."""

    constraints: Texts = option([], "Such as 'child = ^parent'.", "--constraint", "TEXT")
    one_to_one: bool = option(False, "Drop branching pairs.")
    entities: int | None = option(None, "Keep a connected sample of this size.")
    max_derived: int = option(MAX_DERIVED, "The most facts to derive.")


class FileSettings(ImportSettings):
    """With how to read it. A table of labels may be anything that a source may."""

    subject_column: str | None = option(
        None, "The column that names each row's thing, if not the first.", metavar="NAME"
    )
    id_column: str | None = option(None, "The column that tells namesakes apart.", metavar="NAME")
    columns: Columns = option(
        (), "Subject, relation and object, by name or number; or a sheet's to keep.", "", "A,B,C"
    )
    split_cells: Texts = option(
        [], "A column or relation whose cells are lists.", metavar="NAME[=MARKS]"
    )
    link_columns: Texts = option(
        [], "A column whose numbers are ids of rows.", "--link-column", "NAME"
    )
    value_columns: Texts = option(
        [], "A column to read just as it stands.", "--value-column", "NAME"
    )
    sheet: str | None = option(None, "The workbook's sheet, if several could do.", metavar="NAME")
    hidden: bool = option(False, "Also read a workbook's hidden sheets, rows, columns and cells.")
    separator: str | None = option(None, "One character or `tab`, if unclear.", metavar="MARK")
    encoding: str | None = option(None, "If neither Unicode nor Windows-1252.", metavar="NAME")
    labels: Any = option(None, "A table of ids and names.", metavar="FILE")
    relation_labels: Any = option(None, "A table of relations' ids and names.", metavar="FILE")
    map: dict[str, str] | None = option(
        None, "Keep and rename a relation; ^NEW reverses it.", metavar="OLD=NEW"
    )
    rename: bool = option(False, "Invent names; numbers and values stay.")
    tokenizer: str | None = option(
        None, "With --rename, prefer names that are one token of this model.", metavar="NAME"
    )
    max_bytes: int = option(MAX_BYTES, "The most that a file may unpack to.")

    def given_flags(self) -> list[str]:
        """Of the keys that are not at their defaults."""
        return [
            flag_of(name, field)
            for name, field in type(self).model_fields.items()
            if (value := getattr(self, name)) is not None
            and (field.default is None or value != field.default)
        ]

    def for_readers(self) -> Options:
        pairs = (text.partition("=") for text in self.split_cells)
        return Options(
            self.columns,
            self.subject_column,
            self.id_column,
            self.sheet,
            self.separator,
            self.encoding,
            self.max_bytes,
            {clean(name).lower(): own.replace("\\n", "\n") or LIST_MARKS for name, _, own in pairs},
            {clean(name).lower() for name in self.link_columns},
            {clean(name).lower() for name in self.value_columns},
            self.hidden,
        )
