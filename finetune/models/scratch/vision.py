"""Models that see a room's frames, as causal language models over its positions and moves.

A position's token stands for its frame, and its logit is how close that frame is to the predicted
one. So the likeliest name is the likeliest frame, and the one scorer ranks them.
Shapes: V tokens, P values of a frame, D width.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, GPT2Config, GPT2Model, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput

_FAR = -1e4
"""The logit of a token that is not a frame."""


class FrameConfig(GPT2Config):
    """With `sees`, `resolution` and `frame_loss`, as in `finetune.models.scratch.shape.Shape`."""

    model_type = "entailed-frames"


class FrameModel(PreTrainedModel):
    config_class = FrameConfig
    _is_stateful = True  # It takes plain rows only.
    _supports_sdpa = True

    def __init__(self, config: FrameConfig) -> None:
        super().__init__(config)
        tokens, size = config.vocab_size, 3 * getattr(config, "resolution", 1) ** 2
        self.frames = nn.Buffer(torch.zeros(tokens, size))
        """[V, P], standardised; 0 for a move."""
        self.is_frame = nn.Buffer(torch.zeros(tokens))
        self.shifts = nn.Buffer(torch.zeros(tokens, 2))
        """For the pixel shift: how far down and right each move takes the picture."""
        self.transformer = GPT2Model(config)
        self.see = nn.Linear(size, config.n_embd, bias=False)
        self.draw = nn.Linear(config.n_embd, size, bias=False)
        self.post_init()

    def get_input_embeddings(self) -> nn.Module:
        return self.transformer.wte

    def embed(self, ids: Tensor) -> Tensor:
        """A position has no embedding of its own: the model gets only its pixels."""
        moves = self.transformer.wte.weight * (1 - self.is_frame[:, None])
        return nn.functional.embedding(ids, self.see(self.frames) + moves)

    def closeness(self, hidden: Tensor) -> Tensor:
        """[..., V]: minus half the squared distance from `draw(hidden)` to each frame."""
        weight = self.draw.weight
        own = (hidden @ (weight.T @ weight) * hidden).sum(-1, keepdim=True)
        others = _FAR * (1 - self.is_frame) - self.frames.square().sum(1) / 2
        return nn.functional.linear(hidden, self.frames @ weight, others) - own / 2

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any
    ) -> CausalLMOutput:
        if self.config.sees == "pixel-shift":
            return CausalLMOutput(logits=self._shifted(input_ids))
        inputs = {"inputs_embeds": self.embed(input_ids), "attention_mask": attention_mask}
        hidden = self.transformer(**inputs, use_cache=False).last_hidden_state
        return CausalLMOutput(logits=self.closeness(hidden))

    def _shifted(self, ids: Tensor) -> Tensor:
        """After each token: the frame before it, shifted as that token says."""
        before = torch.cat([ids[:, :1], ids[:, :-1]], 1)
        logits = self.frames.new_empty(*ids.shape, len(self.frames))
        for shift in self.shifts[ids].flatten(0, 1).unique(dim=0):
            here = (self.shifts[ids] == shift).all(2)
            logits[here] = self._after_shift(before[here], *shift.long().tolist())
        return logits

    def _after_shift(self, starts: Tensor, down: int, right: int) -> Tensor:
        """Frames are compared where the shifted picture still covers them."""
        side = self.config.resolution
        pictures = self.frames.view(-1, side, side, 3)

        def part(some: Tensor, rows: int, columns: int) -> Tensor:
            kept = (slice(max(0, by), side + min(0, by)) for by in (rows, columns))
            return some[:, *kept].flatten(1)

        moved, seen = part(pictures[starts], -down, -right), part(pictures, down, right)
        error = torch.cdist(moved, seen).square() * side * side * 3 / seen.shape[1]
        return _FAR * (1 - self.is_frame) - error / 2

    @torch.no_grad()
    def fit_shifts(self, facts: Tensor) -> None:
        """Give each move the shift that answers most of these [facts, 3], and then errs least."""
        (starts, moves, ends), best = facts.T, dict[int, tuple[int, float]]()
        span = torch.arange(-(reach := self.config.resolution // 4), reach + 1)
        for shift in torch.cartesian_prod(span, span):
            logits = self._after_shift(torch.arange(len(self.frames)), *shift.tolist())
            right, close = logits.argmax(1)[starts] == ends, logits[starts, ends]
            for move in moves.unique().tolist():
                merit = int(right[moves == move].sum()), float(close[moves == move].sum())
                if move not in best or merit > best[move]:
                    best[move], self.shifts[move] = merit, shift

    @torch.no_grad()
    def show(self, tokens: list[int], frames: Tensor) -> None:
        """Take the frames of these tokens: bytes, [tokens, side, side, 3]."""
        size = (self.config.resolution,) * 2
        small = nn.functional.adaptive_avg_pool2d(frames.permute(0, 3, 1, 2).float(), size)
        centred = (flat := small.permute(0, 2, 3, 1).flatten(1)) - (
            flat.mean() if self.config.sees == "pixel-shift" else flat.mean(0)
        )
        # The same length whatever the resolution, so that one learning rate suits all.
        self.frames[tokens] = centred * 8 / centred.square().sum(1).mean().sqrt().clamp(min=1e-6)
        self.is_frame[tokens] = 1


def register() -> None:
    AutoConfig.register(FrameConfig.model_type, FrameConfig, exist_ok=True)
    AutoModelForCausalLM.register(FrameConfig, FrameModel, exist_ok=True)
