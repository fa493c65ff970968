"""The figure of peers.py: what each contender has learned, against its time and what it forgot."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

LABELS = {
    "teach": "entailed teach",
    "full": "TRL, all weights",
    "full-replay": "TRL, all weights, with replay",
    "lora": "TRL, LoRA",
    "lora-replay": "TRL, LoRA, with replay",
}


def draw(curves: dict[str, list[dict[str, float]]], path: Path) -> None:
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    by_time, by_harm = figure.subplots(1, 2, sharey=True)
    for name, points in curves.items():
        colour = "black" if name == "teach" else "C0" if name.startswith("full") else "C1"
        style = {"color": colour, "marker": "o", "ms": 4, "ls": "--" if "replay" in name else "-"}
        right = [point["unseen"] for point in points]
        by_time.plot([p["seconds"] / 60 for p in points], right, label=LABELS[name], **style)
        by_harm.plot([p["rise"] for p in points], right, **style)
    by_time.set(xlabel="CPU minutes", ylabel="Right in unseen wordings", xlim=0, ylim=(0, 1))
    by_time.yaxis.set_major_formatter(PercentFormatter(1))
    by_harm.set(xlabel="Rise in loss on general text, bits a byte")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=130)
