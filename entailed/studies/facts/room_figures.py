"""The pictures of a study of a room. Each shows the first seed."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from entailed.reporting.drawing import Picture
from entailed.studies.facts.results import ArmResult
from synthetic.rooms.room import Room, is_room

_RIGHT, _WRONG = "#0072B2", "#D55E00"
_STRIPS = 8


def pictures(arms: Sequence[ArmResult]) -> Iterator[Picture]:
    shown = [a for a in arms if not a.is_control and is_room(a.trials[0].folder / "graph")][:6]
    rooms = [Room.load(arm.trials[0].folder / "graph") for arm in shown]
    if rooms and all(room.graph.entities.keys() <= room.cells.keys() for room in rooms):
        yield Picture.of(
            "The floor plan",
            _plans(shown, rooms),
            "Held-out moves of the first seed: correct in blue, and wrong in orange with a cross. "
            "Grey cells cannot be reached. The view is towards the top.",
        )
    for arm, room in zip(shown, rooms, strict=True):
        yield Picture.of(
            f"{arm.name}: frames",
            _strips(arm, room),
            "Evenly spaced held-out moves. The prediction is the room's likeliest frame.",
        )


def _plans(arms: Sequence[ArmResult], rooms: Sequence[Room]) -> Figure:
    columns = min(3, len(arms))
    rows = -(-len(arms) // columns)
    figure = Figure((9, rows * (0.3 + 9 / max(2, columns))), layout="constrained")
    for at, (arm, room) in enumerate(zip(arms, rooms, strict=True), 1):
        axes, cells = figure.add_subplot(rows, columns, at), np.array(list(room.cells.values()))
        corner = cells.min(axis=0)
        floor = np.zeros(np.ptp(cells, axis=0) + 1)
        floor[tuple((cells - corner).T)] = 1
        axes.imshow(floor.T, "gray", vmin=-2, vmax=1.1, origin="lower", interpolation="none")
        for query in arm.trials[0].result.queries:
            start, end = (room.cells[query[side]] - corner for side in ("subject", "object"))
            # Each direction keeps to its own side, so that a move and its way back both show.
            aside, right = 0.17 * (end - start)[::-1] * (1, -1), query["correct"] == 1
            tail, colour = start + aside, _RIGHT if right else _WRONG
            axes.arrow(*tail, *(end - start), width=0.07, length_includes_head=True, color=colour)
            if not right:
                axes.plot(*tail, "x", color=colour, ms=4)
        axes.set(title=arm.name, xticks=[], yticks=[])
    return figure


def _strips(arm: ArmResult, room: Room) -> Figure:
    queries = arm.trials[0].result.queries
    queries = [queries[at] for at in sorted({len(queries) * n // _STRIPS for n in range(_STRIPS)})]
    figure = Figure((9, 3.7), layout="constrained")
    rows = {"subject": "start", "object": "true", "predicted": "predicted"}
    for column, query in enumerate(queries):
        for row, (field, label) in enumerate(rows.items()):
            axes = figure.add_subplot(len(rows), _STRIPS, row * _STRIPS + column + 1)
            axes.imshow(room.frames[query[field]], interpolation="none")
            axes.set(xticks=[], yticks=[], ylabel="" if column else label)
            if not row:
                right = query["correct"] == 1
                title = f"{query['relation']}: {'correct' if right else 'wrong'}"
                axes.set_title(title, size=9, color=_RIGHT if right else _WRONG)
    return figure
