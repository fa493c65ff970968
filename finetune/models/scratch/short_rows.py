"""Forward passes for many very short rows, on the weights of a from-scratch model.

At three to nine tokens a row, the kernels that `transformers` calls cost several times the
arithmetic. These give the same logits; training uses them, and probes use the model's own forward.
Shapes: W tokens a row, B rows, D width, H heads, K columns wanted, V vocabulary.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

Forward = Callable[[Any, torch.Tensor, list[int]], torch.Tensor]
"""From a model, ids [B, W] and K columns, to the logits [K, B, V] after those columns."""
LONGEST = 12
"""Beyond this many tokens a row, a transformer's own attention is the faster."""


def own(model: Any, ids: torch.Tensor, columns: list[int]) -> torch.Tensor:
    return model(input_ids=ids, use_cache=False).logits.transpose(0, 1)[columns]


def fastest(model: Any) -> Forward:
    if hasattr(model, "peft_config") or not getattr(model.config, "from_scratch", False):
        return own
    if hasattr(model, "transformer"):
        return _transformer
    return _mamba if model.config.model_type == "mamba" else _recurrent


def _take(hidden: torch.Tensor, columns: list[int]) -> torch.Tensor:
    """As `hidden[columns]`, by a slice where one will do."""
    gap = columns[1] - columns[0] if len(columns) > 1 else 1
    regular = columns == list(range(columns[0], columns[-1] + 1, gap))
    return hidden[columns[0] : columns[-1] + 1 : gap] if regular else hidden[columns]


def _transformer(model: Any, ids: torch.Tensor, columns: list[int]) -> torch.Tensor:
    length, body, width = ids.shape[1], model.transformer, model.config.n_embd
    if length > LONGEST:
        return own(model, ids, columns)
    size = width // model.config.n_head
    # [D, H]: summing within each head, and spreading back over it, as matrix products.
    heads = torch.eye(model.config.n_head, device=ids.device).repeat_interleave(size, 0)
    mask = torch.full((length, length), -torch.inf, device=ids.device).triu(1)[..., None, None]
    seeing = hasattr(model, "frames")
    embed, head = (model.embed, model.closeness) if seeing else (body.wte, model.lm_head)
    hidden = embed(ids.T) + body.wpe.weight[:length, None]
    for block in body.h:
        queries, keys, values = block.attn.c_attn(block.ln_1(hidden)).split(width, 2)
        if block is body.h[-1]:
            hidden, queries, mask = (_take(each, columns) for each in (hidden, queries, mask))
        scores = (queries[:, None] * keys) @ (heads * size**-0.5) + mask  # [W, W, B, H]
        mixed = (scores.softmax(1) @ heads.T * values).sum(1)
        hidden = hidden + block.attn.c_proj(mixed)
        inner = functional.gelu(block.mlp.c_fc(block.ln_2(hidden)))
        hidden = hidden + block.mlp.c_proj(inner)
    return head(body.ln_f(hidden))


def _mamba(model: Any, ids: torch.Tensor, columns: list[int]) -> torch.Tensor:
    body, config = model.backbone, model.config
    hidden = body.embeddings(ids.T)
    for block in body.layers:
        mixer = block.mixer
        raw, gate = mixer.in_proj(block.norm(hidden)).chunk(2, 2)
        taps = mixer.conv1d.weight[:, 0].T.flip(0).contiguous()
        inner = mixer.conv1d.bias + raw * taps[0]
        for lag in range(1, min(len(taps), len(raw))):
            inner = inner + functional.pad(raw[:-lag] * taps[lag], (0, 0, 0, 0, lag, 0))
        inner = functional.silu(inner)
        sizes = [mixer.time_step_rank, config.state_size, config.state_size]
        step, write, read = mixer.x_proj(inner).split(sizes, 2)
        step, rates = functional.softplus(mixer.dt_proj(step)), -mixer.A_log.exp().T.contiguous()
        state, outputs = None, []  # [B, state size, inner width]
        for delta, value, into, out in zip(step, step * inner, write, read, strict=True):
            fresh = into[..., None] * value[:, None]
            state = fresh if state is None else (delta[:, None] * rates).exp() * state + fresh
            outputs.append((state * out[..., None]).sum(1))
        scanned = torch.stack(outputs) + inner * mixer.D
        hidden = hidden + mixer.out_proj(scanned * functional.silu(gate))
    return model.lm_head(body.norm_f(_take(hidden, columns)))


def _recurrent(model: Any, ids: torch.Tensor, columns: list[int]) -> torch.Tensor:
    return model.lm_head(model.norm(_take(model.states(ids).transpose(0, 1), columns)))
