"""A room from a folder of frames and a table of transitions."""

from collections import Counter
from pathlib import Path

from kg.common import files
from kg.common.errors import InputError
from kg.importing import build_graph
from kg.readers import dispatch
from kg.readers.reading import Options, Reading
from kg.settings import ImportSettings
from synthetic.programs.images import picture_files, read_picture
from synthetic.rooms.room import Room, read_cells


def _table(folder: Path) -> Path:
    if len(tables := sorted(folder.glob("transitions.*"))) != 1:
        raise InputError(f"{folder}: needs one table named transitions.tsv, .csv or the like")
    return tables[0]


def fingerprint(folder: Path) -> str:
    paths = [_table(folder), *folder.glob("positions.tsv"), *picture_files(folder)]
    return files.digest([(path.name, files.digest_file(path)) for path in paths])


def read(folder: Path, pixels: int) -> Room:
    """Each position's frame is the picture that has its id as its name."""
    table, reading = _table(folder), Reading()
    dispatch.read(table, Options(), reading)
    graph = build_graph(reading, {"room": "folder", "files": [str(table)]}, ImportSettings())
    (position, move), count = Counter(fact[:2] for fact in graph.facts).most_common(1)[0]
    if count > 1:
        raise InputError(f"{table}: the move {move} from {position} has {count} ends")
    paths: dict[str, Path] = {}
    for path in picture_files(folder):
        if paths.setdefault(path.stem, path) != path and path.stem in graph.entities:
            raise InputError(f"{path}: {paths[path.stem]} is a frame of the same position")
    if missing := graph.entities.keys() - paths.keys():
        raise InputError(f"{table}: {folder} has no picture named {min(missing)}.png or the like")
    frames = {position: read_picture(paths[position], pixels) for position in graph.entities}
    return Room(graph, frames, read_cells(folder / "positions.tsv"))
