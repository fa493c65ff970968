"""Write the archive of what one release stores: `python tests/released/store.py COMMIT`.

Run it with that release's source as PYTHONPATH.
"""

import os
import shutil
import sys
import tarfile
from pathlib import Path

HOME = Path("/tmp/entailed-released")
"""Records hold absolute paths, and the tests put their own folder in place of this one."""
STAFF = "Name,Boss,Firm\nAnn,Bo,Acme Inc.\nCy,Bo,Acme Inc.\nBo,Di,Dent\nEd,Di,Dent\nFay,Ed,Dent\n"
WORDING = 'fact = " The {{ noun }} of {{ subject }} is {{ object }}{{ end }}"\n'
RECIPE = """\
seeds = [0]
graph = { world = "grandparents", entities = 24 }
split = { relations = ["grandparent"], held_out = 0.3 }
model.name = "base"
train = { steps = 2, lr = 0.01 }
probe = { reworded = "unseen", train_limit = 2 }
[arms.next-state]
[arms.compositional]
"""
TEACH_RECIPE = """\
extends = "teach"
model.name = "base"
train.steps = 2
probe = { train_limit = 2, limit = 2 }
"""


def store() -> None:
    import entailed
    from tests import tiny

    (tokenizer := tiny.tokenizer()).chat_template = tiny.CHAT
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    tokenizer.save_pretrained(tiny.save("llama", Path("base"), **shape))
    inputs = {"staff.csv": STAFF, "wording.toml": WORDING}
    for name, text in (inputs | {"recipe.toml": RECIPE, "teach.toml": TEACH_RECIPE}).items():
        Path(name).write_text(text)
    graph = entailed.import_graph("staff.csv", subject_column="Name", constraints="report = ^boss")
    graph.save("graph")
    entailed.split(graph, relations="report", held_out=0.4).save("split")
    entailed.phrase("split", style="compositional", templates="wording.toml", out="corpus.jsonl")
    entailed.phrase("graph", style="best", out="all.jsonl")
    entailed.finetune("all.jsonl", model="base", out="leaked", steps=2)
    entailed.finetune("corpus.jsonl", model="leaked", out="model", steps=2, lr=0.01)
    entailed.finetune("corpus.jsonl", model="base", out="adapter", steps=2, lr=0.01, lora=2)
    entailed.teach("split", model="base", out="taught", chat=True, steps=2)
    entailed.teach("split", model="base", out="taught-adamw", chat=True, steps=2, kl_samples=4)
    for model in ("leaked", "model", "adapter", "taught", "taught-adamw"):
        chat = {"chat": True} if model.startswith("taught") else {}
        entailed.probe("split", model=model, out=f"probe-{model}", facts="train", **chat)
    entailed.export("split", format="hf", out="dataset")
    entailed.run("recipe.toml", out="run", only="next-state")
    entailed.run("teach.toml", out="run-teach")


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(f"{sys.argv[1]}.tar.xz")
    HOME.mkdir()
    os.chdir(HOME)
    try:
        store()
        with tarfile.open(archive, "w:xz") as packed:
            for path in sorted(filter(Path.is_file, Path().rglob("*"))):
                # Reports are drawn again from the records.
                if "report" not in str(path) and path.name != ".lock":
                    packed.add(path)
    finally:
        shutil.rmtree(HOME)
