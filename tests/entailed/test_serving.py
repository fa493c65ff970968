"""After `teach`: the user's own questions, conversations, updates, and the files for a server."""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

import entailed
from finetune import portable
from finetune.gauss_newton import self_samples
from phrasing.corpora import chat
from probes import dialogue_queries, generation
from probes.user_questions import read_questions, user_questions
from tests import plain, tiny

SHEET = "Boat,Captain,Fare\nGrey Heron,Ilsa Dorn,$14.50\nGrey Tern,Tom Wren,$9.75\n"
QUESTIONS = "Question,Answer\nwhat do I pay on the tern,$9.75\nhow old is it,I don't know\n"
CONFIG = {"rope_theta": 1e5, "torch_dtype": "bfloat16"}

pytestmark = pytest.mark.xdist_group("serving")


@pytest.fixture(scope="module", autouse=True)
def brief():
    sizes = dict.fromkeys(dialogue_queries.SIZES, 2)
    with (
        patch.multiple(self_samples, REPLIES=8, STATEMENTS=8),
        patch.dict(dialogue_queries.SIZES, sizes),
    ):
        yield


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
    (base / "generation_config.json").write_text('{"do_sample": true, "temperature": 0.7}')
    (base / "README.md").write_text("---\nlicense: apache-2.0\n---\n")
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
    assert generating["do_sample"] is False and "temperature" not in generating
    assert "temperature 0" in (taught / "Modelfile").read_text()
    card = (taught / "README.md").read_text()
    assert 'license: "apache-2.0"' in card and "| Refused: unknown names |" in card
    assert [p.name for p in taught.iterdir() if bytes(taught.parent) in p.read_bytes()] == []


def test_the_users_questions_are_scored_and_never_trained_on(cli, taught):
    assert read(taught / "teach.json")["after"]["questions"]["queries"] == 2
    assert "what do I pay" not in (taught / "corpus.jsonl").read_text()
    sheet, questions = taught.parent / "boats.csv", taught.parent / "questions.csv"
    shown = cli("probe", sheet, "--model", taught, "--questions", questions, "--out=p")
    assert "Your questions: 0.0% of 2 are right." in shown.out


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("$64", "It is $64.00.", "It is $64.50."),
        ("Hario | HE", "It is he.", "It is there."),
        ("Yes", "It is $5. Yes, that is right.", "It is $5. No, that is wrong."),
        ("I don't know", "The age? I don't know.", "It is 5."),
        ("age", "The age is 5.", "The age? I don't know."),
    ],
)
def test_what_counts_as_the_users_answer(answer, right, wrong):
    (query,) = user_questions([("?", answer)], True).queries
    assert query.key.accepts(right, True) and not query.key.accepts(wrong, True)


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
    fresh = {row["messages"][-1]["content"] for row in rows if not row["drill"]["known"]}
    assert {reply for reply in fresh if "know" not in reply} == {"The fare of Grey Tern is $11.00."}
    assert "The captain of Grey Heron? I don't know." in fresh
    assert ["Grey Heron", "captain", "Ilsa Dorn"] in read("new/facts.json")["removed"]
    assert 'license: "apache-2.0"' in Path("new/README.md").read_text()
    assert {path.name: path.read_bytes() for path in taught.iterdir()} == before
    copy = shutil.copytree(taught, Path("copy"))
    (copy / "facts.json").write_text('{"format": 1, "facts": 5}')
    assert "facts.json: is damaged" in refused(
        "teach", "new.csv", "--model=copy", "--out=n", "--chat"
    )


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
    assert all(query["prompt"].endswith((" Heron is", " Tern is")) for query in usual.queries)
    assert not any("assistant\nThe " in query["prompt"] for query in unseen.queries)
    assert "accuracy" not in read(taught / "teach.json")["after"]["taught_unseen"]
    assert (
        "Taught facts"
        in entailed.report([taught, taught], out=taught.parent / "r.html").read_text()
    )
