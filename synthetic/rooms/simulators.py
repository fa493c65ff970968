"""A room from whichever source is named."""

from pathlib import Path

from kg.common.errors import InputError
from synthetic.rooms.room import Room

SIMULATORS = ("pybullet", "ai2thor")
SIDE, PIXELS, SCENE = 20, 64, "FloorPlan212"


def make_room(
    source: str,
    seed: int,
    side: int | None = None,
    pixels: int = PIXELS,
    scene: str | None = None,
    headless: bool = False,
) -> Room:
    if (side is not None and source != "pybullet") or (scene and source != "ai2thor"):
        raise InputError("--side is for a pybullet room, and --scene for one of ai2thor")
    if headless and source != "ai2thor":
        raise InputError("--headless is for a room of ai2thor; the others need no display")
    if pixels < 4 or (side is not None and side < 6):
        raise InputError("a room needs at least 4 pixels and 6 cells a side")
    if source == "pybullet":
        from synthetic.rooms.bullet import render

        return render(side or SIDE, pixels, seed)
    if source == "ai2thor":
        from synthetic.rooms.thor import explore

        return explore(scene or SCENE, pixels, headless)
    if not Path(source).is_dir():
        raise InputError(f"the room {source!r} is not pybullet, ai2thor or a folder of frames")
    from synthetic.rooms.recorded import read

    return read(Path(source), pixels)
