"""A room of AI2-THOR, explored through its documented controller."""

from functools import lru_cache
from typing import Any

import numpy as np

from kg.common.errors import InputError, first_line
from synthetic.rooms.room import Cell, Room

GRID = 0.25
_ACTIONS = {"L": "MoveLeft", "R": "MoveRight", "F": "MoveAhead", "B": "MoveBack"}
_SMALLEST_SCREEN = 300


def _cell(position: dict[str, float]) -> Cell:
    return round(position["x"] / GRID), round(position["z"] / GRID)


@lru_cache(maxsize=4)
def explore(scene: str, pixels: int, headless: bool = False) -> Room:
    """`headless` renders through Vulkan, which needs no X display."""
    try:
        from ai2thor.controller import Controller
    except ImportError:
        raise InputError(
            "this room needs ai2thor: install entailed with its [thor] extra"
        ) from None
    screen = max(pixels, _SMALLEST_SCREEN)
    platform = {}
    if headless:
        from ai2thor.platform import CloudRendering

        platform = {"platform": CloudRendering}
    try:
        controller = Controller(
            scene=scene,
            gridSize=GRID,
            snapToGrid=True,
            width=screen,
            height=screen,
            fieldOfView=90,
            **platform,
        )
    except Exception as error:  # No display, no build, no such scene: each has its own kind.
        raise InputError(f"AI2-THOR did not start {scene}: {first_line(error)}") from error
    try:
        return _survey(controller, scene, pixels)
    finally:
        controller.stop()


def _survey(controller: Any, scene: str, pixels: int) -> Room:
    from PIL import Image

    def stand(position: dict[str, float]) -> Any:
        level = {"x": 0, "y": 0, "z": 0}
        return controller.step(
            "Teleport", position=position, rotation=level, horizon=0, standing=True
        )

    frames, ends = {}, {}
    for position in controller.step("GetReachablePositions").metadata["actionReturn"] or ():
        if not (event := stand(position)).metadata["lastActionSuccess"]:
            continue
        cell = _cell(position)
        frames[cell] = np.asarray(Image.fromarray(event.frame).resize((pixels, pixels)))
        for move, action in _ACTIONS.items():
            if not stand(position).metadata["lastActionSuccess"]:
                raise InputError(f"AI2-THOR could not return to {cell} in {scene}")
            after = controller.step(action).metadata
            ends[cell, move] = (
                _cell(after["agent"]["position"]) if after["lastActionSuccess"] else cell
            )
    if not frames:
        raise InputError(f"AI2-THOR gave no reachable position in {scene}")
    # A move that ends where no frame could be taken is left out. It is not a blocked one.
    ends = {step: end for step, end in ends.items() if end in frames}
    return Room.on_grid(frames, ends, {"room": "ai2thor", "scene": scene}, 0)
