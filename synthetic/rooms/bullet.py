"""A furnished room, laid out from a seed and rendered on the CPU by pybullet."""

import colorsys
import math
import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import ndimage

from kg.common.errors import InputError
from synthetic.rooms.room import MOVES, Cell, Room

GRID = 0.5
"""Metres a step."""
_EYE, _HEIGHT, _MARGIN = 0.9, 2.4, 0.6
_CELLS_A_PIECE = 90
_ORNAMENTS = (("duck_vhacd.urdf", 4), ("teddy_vhacd.urdf", 3), ("objects/mug.urdf", 3))


@contextmanager
def _silenced() -> Iterator[None]:
    """pybullet prints its build time, from C, as it loads."""
    sys.stderr.flush()
    kept = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept, 2)
            os.close(kept)


class _Scene:
    def __init__(self, bullet: Any, client: int, side: int, seed: int) -> None:
        import pybullet_data

        self._bullet, self._own, self._rng = (
            bullet,
            {"physicsClientId": client},
            random.Random(seed),
        )
        self._side, self.free = side, np.ones((side, side), bool)
        bullet.setAdditionalSearchPath(pybullet_data.getDataPath(), **self._own)
        bullet.loadURDF("plane.urdf", **self._own)
        self._walls()
        self._rugs()
        for _ in range(side * side // _CELLS_A_PIECE):
            self._furnish()

    def _box(self, centre: tuple[float, ...], half: tuple[float, ...], saturation: float) -> None:
        colour = colorsys.hsv_to_rgb(self._rng.random(), saturation, self._rng.uniform(0.4, 1))
        look = self._bullet.createVisualShape(
            self._bullet.GEOM_BOX, halfExtents=half, rgbaColor=(*colour, 1), **self._own
        )
        self._bullet.createMultiBody(0, -1, look, centre, **self._own)

    def _walls(self) -> None:
        """Four walls hung with pictures, so that no view is blank."""
        middle = (self._side - 1) * GRID / 2
        reach, rng = middle + _MARGIN, self._rng
        for order in (1, -1):
            for across in (middle - reach, middle + reach):
                centre, half = (middle, across)[::order], (reach, 0.02)[::order]
                self._box((*centre, _HEIGHT / 2), (*half, _HEIGHT / 2), 0.15)
                for number in range(self._side):
                    centre = (middle + rng.uniform(-reach, reach), across)[::order]
                    half = (rng.uniform(0.1, 0.35), 0.03 + 0.001 * number)[::order]
                    self._box((*centre, rng.uniform(0.5, 2)), (*half, rng.uniform(0.1, 0.35)), 0.8)

    def _rugs(self) -> None:
        """Patches on the floor. Being near the eye, they make neighbouring views differ."""
        rng, far = self._rng, (self._side - 1) * GRID + _MARGIN
        for number in range(self._side**2):
            centre = rng.uniform(-_MARGIN, far), rng.uniform(0, far), 0
            self._box(
                centre, (rng.uniform(0.08, 0.2), rng.uniform(0.08, 0.2), 0.01 + 2e-5 * number), 0.7
            )

    def _furnish(self) -> None:
        """A cabinet with an ornament on it. It blocks the cells that it stands on."""
        rng = self._rng
        wide, deep, high = rng.randint(2, 3), rng.randint(2, 3), rng.uniform(0.4, 0.7)
        x, z = rng.randrange(self._side - wide + 1), rng.randrange(self._side - deep + 1)
        self.free[x : x + wide, z : z + deep] = False
        centre = (x + (wide - 1) / 2) * GRID, (z + (deep - 1) / 2) * GRID
        self._box((*centre, high / 2), (wide * GRID / 2, deep * GRID / 2, high / 2), 0.6)
        name, scale = rng.choice(_ORNAMENTS)
        tilt = 0 if "mug" in name else math.pi / 2
        turn = self._bullet.getQuaternionFromEuler((tilt, 0, rng.uniform(0, math.tau)))
        self._bullet.loadURDF(name, (*centre, high), turn, globalScaling=scale, **self._own)

    def frame(self, cell: Cell, pixels: int) -> np.ndarray:
        bullet, eye = self._bullet, (cell[0] * GRID, cell[1] * GRID, _EYE)
        view = bullet.computeViewMatrix(eye, (eye[0], eye[1] + 1, _EYE - 0.5), (0, 0, 1))
        lens = bullet.computeProjectionMatrixFOV(90, 1, 0.05, 50)
        image = bullet.getCameraImage(
            pixels, pixels, view, lens, renderer=bullet.ER_TINY_RENDERER, **self._own
        )[2]
        return np.asarray(image, np.uint8).reshape(pixels, pixels, 4)[..., :3].copy()


@lru_cache(maxsize=4)
def render(side: int, pixels: int, seed: int) -> Room:
    """A floor of `side` cells each way, less its furniture and whatever that cuts off."""
    try:
        with _silenced():
            import pybullet
    except ImportError:
        raise InputError(
            "this room needs pybullet: install entailed with its [rooms] extra"
        ) from None
    client = pybullet.connect(pybullet.DIRECT)
    try:
        scene = _Scene(pybullet, client, side, seed)
        areas = ndimage.label(scene.free)[0]
        largest = areas == np.bincount(areas[scene.free]).argmax()
        frames = {(x, z): scene.frame((x, z), pixels) for x, z in np.argwhere(largest).tolist()}
    finally:
        pybullet.disconnect(client)
    ends = {
        ((x, z), move): (x + dx, z + dz) if (x + dx, z + dz) in frames else (x, z)
        for x, z in frames
        for move, (dx, dz) in MOVES.items()
    }
    return Room.on_grid(frames, ends, {"room": "pybullet", "side": side}, seed)
