"""Joining the targets that several processes found, without moving them off their devices."""

from itertools import accumulate, chain

import torch

from finetune.gauss_newton.matrices import Activations
from finetune.gauss_newton.step import Metric
from finetune.gauss_newton.targets import Scores, Targets
from finetune.models.devices import Processes

Share = tuple[Targets, Scores]


def gathered(processes: Processes, mine: Share | None, metrics: list[Metric]) -> Share:
    """Every process gets all shares as one step's. Only a few numbers go through the host."""
    widths = [len(factor) for metric in metrics for factor in metric]
    dtype, device = metrics[0].inputs.dtype, processes.device
    packed = torch.zeros(0, sum(widths), dtype=dtype, device=device)
    about = None
    if mine:
        targets, scores = mine
        packed = torch.cat([each.to(dtype) for own in targets.activations for each in own], dim=1)
        about = targets.decreases, targets.owners, scores
    shares = processes.on_each(lambda: about)
    lengths = [len(share[1]) if share else 0 for share in shares]
    parts = processes.concatenated(packed, lengths).split(widths, dim=1)
    activations = [Activations(*parts[at : at + 2]) for at in range(0, len(parts), 2)]
    decreases, owners, each_scores = zip(*filter(None, shares), strict=True)
    firsts = accumulate(map(len, decreases), initial=0)
    all_owners = [
        first + owner for own, first in zip(owners, firsts, strict=False) for owner in own
    ]
    all_scores = Scores(*(list(chain(*each)) for each in zip(*each_scores, strict=True)))
    return Targets(list(chain(*decreases)), all_owners, activations), all_scores
