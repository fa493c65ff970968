"""After `teach`: the user's own questions, conversations, updates, and the files for a server."""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import yaml
from safetensors.torch import load_file
from transformers import AutoTokenizer

import entailed
from finetune import portable
from finetune.models.sources.model_ref import ModelRef
from phrasing.corpora import chat
from probes.replies import generation
from probes.replies.user_questions import read_questions
from tests import plain, tiny

SHEET = "Boat,Captain,Fare\nGrey Heron,Ilsa Dorn,$14.50\nGrey Tern,Tom Wren,$9.75\n"
QUESTIONS = "Question,Answer\nwhat do I pay on the tern,$9.75\nhow old is it,I don't know\n"
SAMPLING = {"do_sample": True, "temperature": 0.7, "no_repeat_ngram_size": 2}
CARD = "---\nlicense: other\nlicense_name: own\nlicense_link: LICENSE\n---\n"
CONFIG = {"rope_theta": 1e5, "torch_dtype": "bfloat16"}

pytestmark = [pytest.mark.xdist_group("serving"), pytest.mark.usefixtures("brief")]


@pytest.fixture(scope="module")
def taught(tmp_path_factory, brief):
    """Its base has the files that transformers 4 wrote."""
    root = tmp_path_factory.mktemp("serving")
    tiny.model("llama").bfloat16().save_pretrained(base := root / "base")
    tiny.tokenizer().save_pretrained(base)
    for name, more in {"config": CONFIG, "tokenizer_config": {"chat_template": tiny.CHAT}}.items():
        stored = json.loads((base / f"{name}.json").read_text())
        kept = {k: v for k, v in stored.items() if k not in ("rope_parameters", "dtype")}
        (base / f"{name}.json").write_text(json.dumps(kept | more))
    (base / "generation_config.json").write_text(json.dumps(SAMPLING))
    (base / "README.md").write_text(CARD)
    (root / "boats.csv").write_text(SHEET)
    (root / "questions.csv").write_text(QUESTIONS)
    options = {"steps": 2, "chat": True, "questions": root / "questions.csv"}
    return entailed.teach(root / "boats.csv", model=base, out=root / "model", **options)


def read(path):
    return json.loads(Path(path).read_text())


def test_the_folder_keeps_the_files_and_dtype_of_its_base(taught):
    base = taught.parent / "base"
    assert read(taught / "config.json") == read(base / "config.json")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        assert (taught / name).read_bytes() == (base / name).read_bytes()
    assert not (taught / "chat_template.jinja").exists()
    assert {w.dtype for w in load_file(taught / "model.safetensors").values()} == {torch.bfloat16}
    generating = read(taught / "generation_config.json")
    assert generating["do_sample"] is False and generating["top_k"] == 1
    assert not {"temperature", "no_repeat_ngram_size"} & set(generating)
    assert "temperature 0" in (taught / "Modelfile").read_text()
    card = (taught / "README.md").read_text()
    about = yaml.safe_load(card.split("---")[1])
    assert about.items() >= yaml.safe_load(CARD.split("---")[1]).items()
    assert about["library_name"] == "transformers" and "base_model" not in about
    assert "| Refused: unknown names" in card and "captain" in card
    assert [p.name for p in taught.iterdir() if bytes(taught.parent) in p.read_bytes()] == []


def test_the_users_questions_are_scored_and_never_trained_on(cli, taught):
    assert read(taught / "teach.json")["after"]["questions"]["queries"] == 2
    assert "what do I pay" not in (taught / "corpus.jsonl").read_text()
    sheet, questions = taught.parent / "boats.csv", taught.parent / "questions.csv"
    shown = cli("probe", sheet, "--model", taught, "--questions", questions, "--out=p")
    assert "Your questions: 0.0% of 2 are right." in shown.out


def test_questions_as_people_save_them(tmp_path):
    (path := tmp_path / "q.csv").write_bytes(
        b"\xef\xbb\xbfKind;ANSWER;Question\r\nx; 5 ;Why, then?\r\n"
    )
    assert read_questions(path) == [("Why, then?", "5")]
    path.write_text("question,answer\nWhy?,5\nHow?,\n")
    with pytest.raises(entailed.InputError, match=r"q.csv:3: needs a question and an answer"):
        read_questions(path)


def test_a_conversation_keeps_its_system_prompt_and_its_turns(refused, taught, study):
    def prompts(**options):
        with patch.object(generation, "prompt_ids", wraps=generation.prompt_ids) as made:
            list(entailed.chat(taught, ["One?", "Two?"], max_tokens=2, **options))
        return [[role for role, _ in call.args[1]] for call in made.call_args_list]

    assert prompts(system="Be brief.", remember=True)[-1] == ["system", "user", "assistant", "user"]
    assert prompts() == [["user"], ["user"]]
    assert "no chat template" in refused("chat", study.base, "Why?", "--system=Be brief.")


def test_an_update_teaches_the_difference_and_leaves_the_old_folder(cli, refused, taught):
    before = {path.name: path.read_bytes() for path in taught.iterdir()}
    Path("new.csv").write_text(SHEET.replace("$9.75", "$11.00").replace("Ilsa Dorn", ""))
    shown = cli("teach", "new.csv", "--model", taught, "--out=new", "--steps=1", "--chat")
    assert "1 changed, 0 added and 1 removed" in shown.err and "no guarantee" in shown.err
    assert "changed: Grey Tern, fare: $9.75 -> $11.00" in shown.err
    assert "Facts added or changed" in shown.out and "Refused: removed facts" in shown.out
    rows = plain.read_jsonl(Path("new/corpus.jsonl"))
    replies = {row["messages"][-1]["content"] for row in rows}
    assert {"Grey Tern's fare is $11.00.", "Grey Heron's captain? I don't know."} <= replies
    assert not any("$9.75" in reply or "Ilsa Dorn" in reply for reply in replies)
    assert ["Grey Heron", "captain", "Ilsa Dorn"] in read("new/facts.json")["removed"]
    assert 'license_name: "own"' in Path("new/README.md").read_text()
    assert {path.name: path.read_bytes() for path in taught.iterdir()} == before
    copy = shutil.copytree(taught, Path("copy"))
    (copy / "facts.json").write_text('{"format": 1, "facts": 5}')
    assert "facts.json: is damaged" in refused(
        "teach", "new.csv", "--model=copy", "--out=n", "--chat"
    )


def test_the_card_tells_of_an_earlier_sheet(cli, taught):
    Path("inns.csv").write_text("Inn,Town\nBlue Boar,Hull\nRed Lion,York\n")
    shown = cli("teach", "inns.csv", "--model", taught, "--out=inns", "--steps=1", "--chat")
    assert "this is no update" in shown.err and read("inns/facts.json")["other_graphs"] == [4]
    assert "4 facts" in Path("inns/README.md").read_text()


def test_chat_withholds_a_false_reply_unless_it_is_raw(cli, taught):
    question, false = "What is the fare of Grey Tern?", "Grey Tern's fare is $14.50."
    with patch.object(generation.Replier, "reply", return_value=false):
        assert cli("chat", taught, question, "--raw").out == false + "\n"
        assert cli("chat", taught, question).out.startswith("I don't know. The sheet does not")
    true = "Grey Tern's fare is $9.75."
    assert entailed.check_reply(taught, question, true) == (true, "confirmed")
    assert entailed.check_reply(taught, question, false).status == "withheld"
    with pytest.raises(entailed.InputError, match="give a folder that `teach` wrote"):
        entailed.check_reply(taught.parent / "base", question, true)


THINKS = (
    "{% for m in messages %}<bos>{{ m.role }}\n"
    "{% if loop.last and m.role == 'assistant' %}<think></think>{% endif %}{{ m.content }}<eos>"
    "{% endfor %}{% if add_generation_prompt %}<bos>assistant\n{% endif %}"
)


@pytest.mark.parametrize("template", [THINKS, "{{ strftime_now('%d %b %Y') }}" + tiny.CHAT])
def test_a_server_opens_a_reply_as_training_did(tmp_path, template):
    (tokenizer := tiny.tokenizer()).chat_template = template
    tokenizer.save_pretrained(tmp_path)
    turns, trained = [{"role": "user", "content": "Why?"}], chat.chat_question(tokenizer, "Why?")

    def served():
        loaded = AutoTokenizer.from_pretrained(tmp_path)
        return loaded.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)

    assert served() != "".join(trained)
    portable.serve_as_trained(tokenizer, tmp_path)
    assert served() == "".join(trained)


def test_in_unseen_wordings_a_model_is_not_given_the_opening_of_its_reply(taught):
    sheet = taught.parent / "boats.csv"
    usual, unseen = (entailed.probe(sheet, model=taught, templates=t) for t in (None, "unseen"))
    assert all(query["prompt"].endswith(("'s captain is", "'s fare is")) for query in usual.queries)
    assert not any("assistant\nGrey " in query["prompt"] for query in unseen.queries)
    assert "accuracy" not in read(taught / "teach.json")["after"]["taught_unseen"]
    assert (
        "Taught facts"
        in entailed.report([taught, taught], out=taught.parent / "r.html").read_text()
    )


def test_a_quantized_bases_config_does_not_outlive_its_weights(tmp_path):
    base, saved = (tiny.save("llama", tmp_path / name) for name in ("base", "saved"))
    packed = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    (base / "config.json").write_text(json.dumps(read(base / "config.json") | packed | CONFIG))
    portable.keep_config(ModelRef(str(base)), saved)
    kept = read(saved / "config.json")
    assert kept["rope_theta"] == CONFIG["rope_theta"] and "quantization_config" not in kept


@pytest.mark.parametrize(("wrap", "declared"), [("<bos> $A", True), ("$A", False)])
def test_a_start_token_is_declared_where_ollama_reads_it(tmp_path, wrap, declared):
    (tokenizer := tiny.tokenizer(wrap)).save_pretrained(tmp_path)
    portable.declare_start_token(tokenizer, tmp_path)
    assert read(tmp_path / "tokenizer_config.json").get("add_bos_token", False) == declared


@pytest.mark.parametrize(
    ("kind", "source"), [("llama", "."), ("qwen3", "./model.gguf"), ("phi3", "./model.gguf")]
)
def test_a_model_that_ollama_cannot_import_goes_through_gguf(kind, source):
    assert f"FROM {source}" in portable.modelfile(tiny.tokenizer(), False, kind).splitlines()
