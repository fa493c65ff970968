import json
import unicodedata
from collections import Counter
from pathlib import Path

import pytest

import entailed
from entailed import Graph, InputError, Split
from kg.common import files
from kg.sampling import sample
from phrasing.names import invent

INVERSES = ["successor/predecessor = 1", "predecessor/successor = 1"]


def write(path, *rows):
    Path(path).write_text("".join(row.replace("|", "\t") + "\n" for row in rows), "utf-8")
    return path


def test_names_are_text(tmp_path):
    names = ["NA", "null", "nan", "None", "007", "7"]
    entailed.import_graph(write(tmp_path / "t", *(f"{n}|r|NA" for n in names))).save(tmp_path / "g")
    assert sorted(Graph.load(tmp_path / "g").entities.values()) == sorted(names)
    with pytest.raises(InputError, match=r"t:2: the object is empty"):
        entailed.import_graph(write(tmp_path / "t", "a|r|b", "a|r|"))


def test_a_file_as_a_spreadsheet_saves_it(tmp_path):
    zoe = unicodedata.normalize("NFD", "Zoë")
    text = f'\ufeffTail\tHead\tRelation\r\n\r\n"A ""B"""\t {zoe} \tr\r\n"Al" Lee\tZoë\tr\r\n'
    (tmp_path / "t").write_bytes(text.encode())
    facts = entailed.import_graph(tmp_path / "t").facts
    assert facts == (("Zoë", "r", '"Al" Lee'), ("Zoë", "r", 'A "B"'))


def test_labels_maps_and_derived_facts(cli):
    write("t", "Q1|P22|Q2", "Q2|P25|Q3", "Q4|P40|Q1", "Q1|P26|Q9")
    write("l", "Q1|Ann", "Q2|Ann", "Q3|Vera")
    maps = ("--map", "P22=parent", "--map", "P25=parent", "--map", "P40=^parent")
    rule = "parent/parent -> grandparent"
    cli("import", "t", "--labels", "l", *maps, "--constraint", rule, "--out", "g")
    graph = Graph.load("g")
    assert graph.entities == {"Q1": "Ann (Q1)", "Q2": "Ann (Q2)", "Q3": "Vera", "Q4": "Q4"}
    assert ("Q1", "parent", "Q4") in graph.facts and len(graph.facts) == 4
    cli("split", "g", "--derived", "--out", "s")
    assert Split.load("s").held_out == {("Q1", "grandparent", "Q3"): 1}
    assert cli("explain", "s", "Q1", "grandparent", "Vera").out.splitlines() == [
        f"Ann (Q1) --grandparent--> Vera  [depth 1, by {rule}]",
        "  Ann (Q1) --parent--> Ann (Q2)  [training fact]",
        "  Ann (Q2) --parent--> Vera  [training fact]",
    ]


def test_a_constraint_may_not_make_a_relation_branch(tmp_path):
    path = write(tmp_path / "t", "a|boss|b", "c|leads|a")
    with pytest.raises(InputError, match="give a a second boss"):
        entailed.import_graph(path, constraints="leads = ^boss")


@pytest.mark.parametrize(
    "constraints", ["in/in -> in", ["holds = ^in", "holds/holds -> holds"], "in/in/in -> in"]
)
def test_a_transitive_rule_may(tmp_path, constraints):
    path = write(tmp_path / "t", "desk|in|room", "room|in|house", "house|in|town")
    assert ("desk", "in", "town") in entailed.import_graph(path, constraints=constraints).derived


def test_one_to_one_sees_a_branch_stated_from_the_other_end(tmp_path):
    rows = ["a|successor|b", "c|predecessor|a", "d|successor|e", "f|successor|f"]
    graph = entailed.import_graph(
        write(tmp_path / "t", *rows), one_to_one=True, constraints=INVERSES
    )
    assert graph.facts == (("d", "successor", "e"), ("e", "predecessor", "d"))


def test_the_real_successions(shared_data):
    def load(**options):
        path = shared_data / "wikidata-succession" / "triples.tsv"
        names = {"P1366": "successor", "P1365": "predecessor"}
        return entailed.import_graph(
            path, map=names, one_to_one=True, constraints=INVERSES, **options
        )

    assert len(load().entities) == 726
    assert len(load(entities=512).entities) == 512


def test_the_real_families(shared_data):
    graph = entailed.import_graph(
        shared_data / "wikidata-family" / "triples.tsv",
        labels=shared_data / "wikidata-family" / "labels.tsv",
        map={"P22": "parent", "P25": "parent", "P40": "child"},
        constraints=["child = ^parent", "parent/parent -> grandparent"],
    )
    counts = Counter(fact.relation for fact in graph.facts)
    assert counts == {"parent": 7828, "child": 7828, "grandparent": 10174}
    assert len(sample(graph, 512, 0).entities) == 512


@pytest.mark.parametrize("seed", range(4))
def test_a_sample_is_connected_and_keeps_the_premises_of_what_it_derives(seed):
    small = sample(entailed.world("grandparents", entities=200), 30, seed)
    assert len(small.entities) == 30
    assert sum(fact.relation == "parent" for fact in small.facts) == 29
    assert entailed.split(small, derived=True).held_out.keys() == small.derived


@pytest.mark.parametrize(
    ("shape", "counts"),
    [
        ("succession", {"successor": 511, "predecessor": 511}),
        ("family", {"parent": 511, "child": 511}),
    ],
)
def test_generated_shapes(shape, counts):
    graph = entailed.world(shape)
    assert Counter(fact.relation for fact in graph.facts) == counts
    assert graph == entailed.world(shape) != entailed.world(shape, seed=1)
    parents = len({fact.object for fact in graph.facts if fact.relation == "parent"})
    assert shape != "family" or 2.1 < 511 / parents < 2.9


def test_invented_names_are_unique_and_short_while_they_last():
    names = invent(300, 0, lambda name: name.startswith("A"))
    short = [name for name in names if " " not in name]
    assert len(set(names)) == 300 and 30 < len(short) < 300
    assert all(name.startswith("A") for name in short)


def test_keep_drops_relations_and_their_constraints(tmp_path):
    rules = ["child = ^parent", "parent/parent -> grandparent"]
    graph = entailed.import_graph(
        write(tmp_path / "t", "a|parent|b", "b|parent|c"), constraints=rules
    )
    split = entailed.split(graph, keep=["parent", "child"], relations="child", held_out=1)
    assert split.constraints == ("child = ^parent",)
    assert split.relations == ["child", "parent"] and len(split.held_out) == 2


def test_a_share_out_of_reach_is_reported(cli):
    cli("world", "succession", "--entities", 11, "--out", "g")
    assert (
        "Found 10 facts to hold out, of 18"
        in cli("split", "g", "--held-out", 0.9, "--out", "s").err
    )


def test_stored_folders_come_back_whole(tmp_path):
    graph = entailed.world("family", entities=20)
    split = entailed.split(graph)
    graph.save(tmp_path / "g")
    split.save(tmp_path / "s")
    assert Graph.load(tmp_path / "g") == graph and Split.load(tmp_path / "s") == split
    assert json.loads((tmp_path / "s" / "split.json").read_text())["hash"] == split.hash
    assert split.hash != entailed.split(graph, seed=1).hash


def test_damaged_folders_are_refused(tmp_path):
    split = entailed.split(entailed.world("family", entities=20))
    split.save(tmp_path)
    with (tmp_path / "held_out.tsv").open("a") as file:
        file.write("\t".join(split.train[0]) + "\t1\n")
    with pytest.raises(InputError, match=r"held_out.tsv:6: this fact is also in train.tsv"):
        Split.load(tmp_path)
    (tmp_path / "split.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="format 2"):
        Split.load(tmp_path)


def test_force_replaces_our_files_and_keeps_others(cli, refused):
    cli("world", "family", "--entities", 9, "--out", "g")
    write("g/notes.txt", "mine")
    assert "--force" in refused("world", "family", "--out", "g")
    cli("world", "family", "--entities", 5, "--out", "g", "--force")
    assert len(Graph.load("g").entities) == 5 and Path("g/notes.txt").exists()


def test_a_failed_write_leaves_the_old_folder(tmp_path, monkeypatch):
    old = entailed.world("family", entities=9)
    old.save(tmp_path / "g")
    monkeypatch.setattr(files, "write_json", lambda *_: 1 / 0)
    for name in ("g", "new"):
        with pytest.raises(ZeroDivisionError):
            entailed.world("family", entities=5).save(tmp_path / name, force=True)
    assert Graph.load(tmp_path / "g") == old
    assert [path.name for path in tmp_path.iterdir()] == ["g"] and len(
        list(tmp_path.rglob("*"))
    ) == 5


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("import nothing", "nothing: no such file"),
        ("import short", "short:2: expected 3 fields"),
        ("import t --map prent=p", "unknown relation 'prent'; did you mean 'parent'?"),
        ("import t --constraint prent/parent->g", "unknown relation"),
        ("import t --constraint parent/parent->g", "implies no g fact"),
        ("import t --constraint parent=^child --max-derived 0", "--max-derived"),
        ("split nothing", "not a graph folder"),
        ("split g --constraint parent/", "needs exactly one"),
        ("split g --relation chld", "did you mean 'child'?"),
        ("split g --constraint parent/parent->child", "the split is empty"),
        ("split g --held-out 0", "--held-out"),
        ("world famly", "did you mean 'family'?"),
    ],
)
def test_bad_input(cli, refused, command, message):
    write("t", "a|parent|b")
    write("short", "a|parent|b", "a parent b")
    cli("world", "family", "--entities", 9, "--out", "g")
    assert message in refused(*command.split(), "--out", "new")
