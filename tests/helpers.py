from entailed.runs.recipe import Study
from entailed.studies.kinds import kind_of
from phrasing.corpora.styles import PathSettings, phrase_rows
from phrasing.sentences.phrasebook import Phrasebook


def load_recipe(name, graph=None, overrides=None):
    return Study(name, kind_of).resolve(graph, overrides or {})


def phrased(split, style, templates, chat=False, without=(), seed=0, **paths):
    """The rows of a corpus."""
    phrasebook = Phrasebook.for_corpus(templates, split, style, chat)
    wanted = PathSettings(**paths)
    return list(phrase_rows(split, style, phrasebook, wanted, without=without, seed=seed))
