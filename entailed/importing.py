"""From files and tables to a graph, under the options of `import`."""

from collections.abc import Sequence
from typing import Any

from entailed.renaming import renamed
from finetune.models.sources.model_ref import ModelRef
from kg.common.errors import InputError, unknown
from kg.graph import Graph
from kg.importing import build_graph
from kg.readers import dispatch
from kg.readers.reading import Reading
from kg.settings import FileSettings


def tokenizer_for_names(rename: bool, tokenizer: str | None) -> Any:
    if tokenizer and not rename:
        raise InputError("--tokenizer chooses invented names, so it needs --rename")
    return ModelRef(tokenizer).tokenizer() if tokenizer else None


def read_graph(given: Sequence[Any], wanted: FileSettings, seed: int) -> Graph:
    namer, how = tokenizer_for_names(wanted.rename, wanted.tokenizer), wanted.for_readers()
    reading = Reading()
    for source in given:
        dispatch.read(source, how, reading)
    for name in how.split_cells.keys() - reading.split_cells:
        raise unknown("relation", name, {fact.relation for fact in reading.facts}, "--split-cells")
    for name in {*how.link_columns, *how.value_columns} - reading.subject_columns.keys():
        flag = "--link-column" if name in how.link_columns else "--value-column"
        raise unknown("column", name, reading.subject_columns, flag)
    if (labels := wanted.labels) is not None:
        reading.add_labels(dispatch.read_labels(labels, how), dispatch.describe(labels))
    if (labels := wanted.relation_labels) is not None:
        found = dispatch.read_labels(labels, how, of_relations=True)
        reading.add_relation_labels(found, dispatch.describe(labels))
    about = {"files": [dispatch.describe(source) for source in given]}
    graph = build_graph(reading, about, wanted, wanted.map, seed)
    return renamed(graph, reading.rows, seed, namer) if wanted.rename else graph
