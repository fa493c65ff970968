"""Pictures, and programs that edit them. Pictures are bytes, shaped [count, side, side, 3]."""

from collections.abc import Callable
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np

from kg.common.errors import InputError, first_line
from synthetic.programs.family import PARTS, Family, Program, share_of

CIFAR = "uoft-cs/cifar10"
GENERATED = 20_000
_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".webp"}
_CAPS = {"H": 1, "V": 1, "m": 1, "b-": 2, "r": 3}
_TRAINED = "b-,h- b-,h+ b-,m b-,r b-,V b+,h- b+,h+ H,r h+,m r,V"
_HELD_OUT = "b- h- r b+,m b+,V H,h- H,m H,V h+,r m,r m,V"


def _bytes(values: np.ndarray) -> np.ndarray:
    return values.round().clip(0, 255).astype(np.uint8)


def _hue(pictures: np.ndarray, turn: float) -> np.ndarray:
    from matplotlib.colors import hsv_to_rgb, rgb_to_hsv

    hsv = rgb_to_hsv(pictures.astype(np.float32) / 255)
    hsv[..., 0] = (hsv[..., 0] + turn) % 1
    return _bytes(255 * hsv_to_rgb(hsv))


def _masked(pictures: np.ndarray) -> np.ndarray:
    half, masked = pictures.shape[1] // 2, pictures.copy()
    masked[:, :half, :half] = 128
    return masked


EDITS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "b-": lambda pictures: _bytes(pictures * 0.5),
    "b+": lambda pictures: _bytes(pictures * 1.5),
    "H": lambda pictures: pictures[:, :, ::-1],
    "h-": lambda pictures: _hue(pictures, -0.3),
    "h+": lambda pictures: _hue(pictures, 0.3),
    "m": _masked,
    "r": lambda pictures: np.rot90(pictures, axes=(1, 2)),
    "V": lambda pictures: pictures[:, ::-1],
}
"""In the order in which a program applies them."""


def _visible(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    change = np.abs(before.astype(np.float32) - after)
    moved = (change.max(axis=3) >= 15).mean(axis=(1, 2))
    return (np.square(change / 255).mean(axis=(1, 2, 3)) >= 0.005) & (moved > 0.225)


def _programs(*lengths: int) -> list[Program]:
    return [
        program
        for length in lengths
        for program in combinations_with_replacement(EDITS, length)
        if not any({up, down} <= {*program} for up, down in (("b-", "b+"), ("h-", "h+")))
        and all(program.count(edit) <= cap for edit, cap in _CAPS.items())
    ]


class Images(Family):
    primitives = tuple(EDITS)

    def __init__(self, pictures: np.ndarray, seed: int) -> None:
        self._pictures, self.shape = pictures, pictures.shape[1:]
        self.short, self.long = _programs(1, 2), _programs(3, 4)
        self.anchors = [(edit,) * min(2, _CAPS.get(edit, 2)) for edit in EDITS]
        trained, held = ({tuple(p.split(",")) for p in t.split()} for t in (_TRAINED, _HELD_OUT))
        self.published = {0.33: trained, 0.66: {*self.short} - held}
        # No test of any kind shows a picture that training did, under any program.
        self._parts = {part: share_of(np.arange(len(pictures)), part, (), seed) for part in PARTS}
        self._parts |= dict.fromkeys(("comp", "len"), self._parts["id"])

    def pairs(
        self, program: Program, count: int, part: str, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        x = y = self._pictures[rng.choice(self._parts[part], count)]
        kept = np.ones(count, bool)
        for edit in program:
            before, y = y, EDITS[edit](y)
            kept &= _visible(before, y)
        kept &= _visible(x, y)
        return x[kept], y[kept]


def generated(count: int, side: int, seed: int) -> np.ndarray:
    """Four colours at the corners, blended."""
    corners = np.random.default_rng([seed, 1]).uniform(20, 220, (count, 2, 2, 3))
    far = np.linspace(0, 1, side)
    weights = np.stack([1 - far, far], axis=1)
    return _bytes(np.einsum("ya,xb,nabc->nyxc", weights, weights, corners, optimize=True))


def picture_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES)


def read_picture(path: Path, side: int) -> np.ndarray:
    """The middle square of a picture, at `side` pixels."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as image:
            return np.asarray(
                ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), (side,) * 2)
            )
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: not a readable picture: {first_line(error)}") from None


def load_pictures(source: str, side: int, seed: int) -> tuple[np.ndarray, str]:
    """The pictures of "cifar10", "generated" or a folder; and which of the three it is."""
    if source == "cifar10":
        import datasets

        try:
            images = datasets.load_dataset(CIFAR, split="train")["img"]
            return np.stack([np.asarray(image.resize((side, side))) for image in images]), source
        except Exception as error:  # The hub's clients have no common base for their errors.
            raise InputError(
                f"CIFAR-10 cannot be had ({first_line(error)}); pass --set pictures=generated, or "
                "give a folder of pictures there"
            ) from None
    if source == "generated":
        return generated(GENERATED, side, seed), source
    if len(paths := picture_files(Path(source))) < 20:
        raise InputError(f"{source}: holds {len(paths)} pictures, and at least 20 are needed")
    pictures = np.stack([read_picture(path, side) for path in paths])
    # A copy of a training picture must not turn up in a test.
    return np.unique(pictures, axis=0), "folder"
