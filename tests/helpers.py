from entailed.runs.recipe import Study
from entailed.studies.kinds import kind_of


def load_recipe(name, graph=None, overrides=None):
    return Study(name, kind_of).resolve(graph, overrides or {})
