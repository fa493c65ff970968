"""Ways in which a score could be wrong, or mislead, with nothing said."""

import json
import math
import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers

import entailed
from entailed import Graph, InputError, Split
from kg.graph import Fact
from phrasing.corpora.chat import chat_question
from phrasing.sentences.templates import Templates
from tests import plain, tiny
from tests.helpers import load_recipe


def train(corpus, model, out):
    return entailed.finetune(corpus, model=model, out=out, steps=1)


def leak(study, model, **options):
    metrics = entailed.probe(study.split, model=model, **options).metrics
    return metrics["trained_on"], metrics["trained_on_doubt"]


def write_texts(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def test_a_leak_is_remembered_through_further_finetunes_and_other_wordings(study, tmp_path):
    count = len(Split.load(study.split).held_out)
    everything = entailed.phrase(study.graph, style="next-state", out=tmp_path / "all")
    first = train(everything, study.base, tmp_path / "1")
    second = train(study.corpus, first, tmp_path / "2")
    shutil.rmtree(first)
    everything.unlink()
    assert leak(study, second) == leak(study, second, templates="unseen") == (count, None)
    assert leak(study, train(study.corpus, study.base, tmp_path / "3")) == (0, None)


def test_a_leak_inside_a_longer_text_is_found_or_the_doubt_is_stated(study, tmp_path, caplog):
    split = Split.load(study.split)
    fact, names = next(iter(split.held_out)), split.entities
    clean = [row["text"] for row in plain.read_jsonl(study.corpus)]
    texts = {
        "clean": clean,
        "inside": [*clean, f"It rained.{Templates().statement(fact, names)} So it goes."],
        "reworded": [*clean, f"{names[fact.object]} is a child of {names[fact.subject]}."],
    }
    models = {
        name: train(write_texts(tmp_path / f"{name}.jsonl", some), study.base, tmp_path / name)
        for name, some in texts.items()
    }
    assert leak(study, models["clean"]) == (0, None) and leak(study, models["inside"])[0] == 1
    count, doubt = leak(study, models["reworded"])
    assert count is None and f"reworded.jsonl:{len(clean) + 1}" in doubt
    (tmp_path / "inside.jsonl").unlink()
    assert leak(study, models["inside"])[0] is None and "is gone" in caplog.text
    options = {"model": study.base, "steps": 1, "split": study.split, "probe_every": 1}
    entailed.finetune(write_texts(tmp_path / "c", texts["inside"]), out=tmp_path / "m", **options)
    assert f"c:{len(clean) + 1}: states the held-out fact" in caplog.text


def test_a_phrasing_function_is_not_probed_in_other_words_in_silence(study, tmp_path, caplog):
    def backwards(walk):
        return f" {walk.names[-1]} <- {walk.names[0]}"

    corpus = entailed.phrase(study.graph, style=backwards, length=1, out=tmp_path / "c")
    count, _ = leak(study, train(corpus, study.base, tmp_path / "m"))
    assert count == len(Split.load(study.split).held_out)
    assert "none of these facts in the words that it is asked in" in caplog.text


def test_a_guesser_never_sees_the_fact_that_it_is_asked(study):
    graph = Graph({name: name for name in "abcde"}, (Fact("a", "r", "b"), Fact("c", "r", "d")))
    found = entailed.probe(graph, model=study.base).metrics["baselines"]
    assert (found["neighbour"], found["frequent_object"]) == (pytest.approx(1 / 5), 0)


@pytest.mark.parametrize("change", ["cut", "false", "depth"])
def test_a_changed_split_is_proved_again(refused, study, change):
    split = Split.load(shutil.copytree(study.split, "s"))
    (subject, _, target), held_out = next(iter(split.held_out)), Path("s/held_out.tsv")
    if change == "cut":
        text = Path("s/train.tsv").read_text()
        Path("s/train.tsv").write_text(text.replace(f"{target}\tparent\t{subject}\n", ""))
    elif change == "false":
        held_out.write_text(held_out.read_text() + f"{subject}\tchild\t{subject}\t1\n")
    else:
        held_out.write_text(held_out.read_text().replace("\t1\n", "\t2\n"))
    line = refused("probe", "s", "--model", study.base, "--out=p")
    assert "s/held_out.tsv:" in line and "no longer match the hash" in line


def test_a_harmless_change_to_a_split_gets_a_warning(cli, study):
    names = Path(shutil.copytree(study.split, "s"), "entities.tsv")
    names.write_text(names.read_text().replace(" ", " X. "))
    assert "still follows" in cli("export", "s", "--format=hf").err
    Path("s/train.tsv").write_text("".join(Path("s/train.tsv").read_text().splitlines(True)[:-1]))
    assert "no longer matches" in cli("phrase", "s", "--style=best", "--out=c").err


def test_a_given_graph_is_every_arms_graph(study):
    for arm in load_recipe("tying-small", study.graph).arms:
        assert (arm.settings.graph.path, arm.settings.graph.world) == (str(study.graph), None)
    for name in ("branching-small", "remedies-periodicity-small"):
        with pytest.raises(InputError, match="does nothing to the graph that is given"):
            load_recipe(name, study.graph)
    assert len(load_recipe("branching-small", study.graph, {"graph.beta": None}).arms) == 2


def test_two_relations_cannot_share_a_wording(refused, study):
    Path("t.toml").write_text('extends = "possessive"\n[relations.child]\nnoun = "parent"\n')
    for command in (["phrase", "--style=best"], ["probe", "--model", study.base]):
        line = refused(*command, study.split, "--templates=t.toml", "--out=o")
        assert "t.toml:2: the relations 'child' and 'parent' have the same wording" in line
    graph = Graph({"a": "a", "b": "b"}, (Fact("a", "x_y", "b"), Fact("b", "x y", "a")))
    with pytest.raises(InputError, match="same wording"):
        entailed.probe(graph, model=study.base, templates="possessive")


def test_the_report_of_an_unfinished_run_says_what_it_lacks(cli):
    sets = ("--set=steps=2", "--set=seeds=[0,1]", "--set=entities=20", "--only=untrained")
    cli("run", "monoid-inverse-small", "--out=o", *sets)
    shutil.rmtree("o/untrained/seed-1/train")
    lacking = "untrained (seed 1); next-state (seed 0, 1)"
    assert lacking in cli("report", "o").err and lacking in Path("o/report.html").read_text()


def test_the_callback_scores_in_fp32_under_a_trainer_in_bf16(study, tmp_path):
    model, callback = (
        tiny.model("llama"),
        entailed.ProbeCallback(study.split, tokenizer=tiny.tokenizer()),
    )
    kinds = []
    model.lm_head.register_forward_hook(lambda layer, _, y: kinds.append((layer.training, y.dtype)))
    options = {"max_steps": 1, "bf16": True, "use_cpu": True, "save_strategy": "no"}
    arguments = transformers.TrainingArguments(tmp_path, report_to=[], **options)
    rows = [{"input_ids": [5, 6, 7], "labels": [5, 6, 7]}] * 8
    try:
        transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[callback]).train()
    finally:
        from accelerate.state import AcceleratorState

        AcceleratorState._reset_state(True)
    assert set(kinds) == {(True, torch.bfloat16), (False, torch.float32)}
    assert model(torch.tensor([[5]])) and kinds[-1][1] == torch.bfloat16


def test_a_chat_template_never_sees_todays_date():
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = '{{ strftime_now("%d %b %Y") }}' + tiny.CHAT
    assert chat_question(tokenizer, "Who?")[0].startswith("26 Jul 2024")


def test_a_name_that_begins_another_is_ranked_and_learned(study, tmp_path):
    names = {name: name for name in ("J", "J. Smith", "J.K", "Vera", "Ann")}
    graph = Graph(
        names, (Fact("Ann", "r", "J"), Fact("Vera", "r", "J. Smith"), Fact("J", "r", "J.K"))
    )
    model, tokenizer = tiny.model("gpt2"), tiny.tokenizer()
    answers = entailed.ask(graph, "Ann", "r", model=study.base, templates="possessive")
    scores = {answer.name: answer.log_prob for answer in answers}
    expected = {name: plain.score(model, tokenizer, " Ann's r is", f" {name}.") for name in names}
    ids = tokenizer(" Ann's r is J.")["input_ids"]
    onward = [
        tokenizer(f" Ann's r is {name}")["input_ids"][len(ids)] for name in ("J. Smith", "J.K")
    ]
    chances = [plain.token_log_probs(model, [*ids, token])[-1].exp().item() for token in onward]
    expected["J"] += math.log(1 - sum(chances))
    assert scores == pytest.approx(expected, abs=1e-4)
    corpus = entailed.phrase(graph, style="next-state", length=1, out=tmp_path / "c")
    entailed.finetune(corpus, model=study.base, out=tmp_path / "m", steps=150, lr=1e-2)
    metrics = entailed.probe(graph, model=tmp_path / "m", generate=True).metrics
    assert metrics["accuracy"] == metrics["generated_accuracy"] == 1


def test_a_loaded_model_is_scored_like_its_folder_and_left_as_it_was(study):
    model = transformers.AutoModelForCausalLM.from_pretrained(study.base).train()
    result = entailed.probe(study.split, model=model)
    assert result.queries == entailed.probe(study.split, model=study.base).queries
    assert model.training and result.metrics["trained_on"] is None
    with pytest.raises(InputError, match="pass tokenizer="):
        entailed.probe(study.split, model=tiny.model("gpt2"))
    with pytest.raises(InputError, match="needs its base on disk"):
        entailed.finetune(study.corpus, model=model, out="never", lora=2)


LORA = {"r": 2, "init_lora_weights": False, "target_modules": ["q_proj"]}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("config", "size"),
    [
        (peft.LoraConfig(**LORA), 404),
        (peft.LoraConfig(**LORA), 390),
        (peft.LoraConfig(**LORA, use_dora=True), None),
        (peft.LoraConfig(**LORA, modules_to_save=["lm_head"]), None),
        (peft.LoraConfig(**LORA, trainable_token_indices=[5, 300]), None),
        (peft.LoraConfig(**LORA | {"target_modules": ["lm_head"]}), None),
        (peft.LoraConfig(**LORA | {"target_modules": ["embed_tokens"]}), 404),
        (peft.IA3Config(target_modules=["k_proj"], feedforward_modules=[]), None),
    ],
)
def test_an_adapter_from_elsewhere_scores_as_it_did_when_live(study, tmp_path, config, size):
    base = tiny.save("llama", tmp_path / "base", vocab_size=420 if size == 390 else 400)
    model, tokenizer = transformers.AutoModelForCausalLM.from_pretrained(base), tiny.tokenizer()
    if size:
        tokenizer.add_tokens(["[PAD]"])
        model.resize_token_embeddings(max(size, 401))
    live = peft.get_peft_model(model, config).eval()
    with torch.no_grad():
        for parameter in (each for each in live.parameters() if each.requires_grad):
            parameter += 0.1 * torch.randn_like(parameter)
    live.save_pretrained(tmp_path / "a")
    tokenizer.save_pretrained(tmp_path / "a")
    query = entailed.probe(study.split, model=tmp_path / "a").queries[0]
    expected = plain.score(live, tokenizer, query["prompt"], query["continuation"])
    assert query["log_prob"] == pytest.approx(expected, abs=1e-3)


def test_an_adapter_that_learns_a_prompt_is_refused_by_name(refused, study):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    model = transformers.AutoModelForCausalLM.from_pretrained(study.base)
    peft.get_peft_model(model, config).save_pretrained("a")
    assert "prompt-tuning adapter" in refused("probe", study.split, "--model=a", "--out=p")
