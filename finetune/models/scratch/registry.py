"""The architectures of ours that `transformers` must be told of before it can load them."""

from functools import cache


@cache
def register() -> None:
    from finetune.models.scratch import recurrent, vision

    vision.register()
    recurrent.register()
