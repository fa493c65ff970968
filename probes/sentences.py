"""Scoring whole sentences by BEAR's rule, so that the answer may stand anywhere in one."""

from kg.common.errors import InputError
from kg.graph import Fact
from phrasing.english.grammar import upfirst
from phrasing.tokens.trie import NameTrie
from probes.prober import Prober, Question
from probes.query_sets import Record
from probes.search import Search


class SentenceProber(Prober):
    """The prompt is the start token alone, and each candidate's continuation is a sentence."""

    _adds_start = True

    def _sentence(self, subject: str, relation: str, wording: str, target: str) -> str:
        names = self._subjects[subject], self._encoder.shield(self.spelling(relation, target))
        return upfirst(self.templates.pattern("", (wording,)).fill(names).text.lstrip(" "))

    def prepare(self, question: Question) -> Search:
        subject, relation, _, wording = question
        settings = self.settings
        if settings.chat or settings.premises or settings.generate or settings.shots:
            raise InputError(
                "--chat, --generate, --shots and premises need a prompt; pass --score answer"
            )
        pool = self.candidates.pools[relation]
        texts = [self._sentence(subject, relation, wording, each) for each in pool]
        start, continuations = self._encoder.sentences(texts, self._adds_start)
        return self._search(start, NameTrie(continuations, texts), question, is_raw=True)

    def words(self, fact: Fact, wording: str) -> Record:
        sentence = self._sentence(fact.subject, fact.relation, wording, fact.object)
        sentence = self._encoder.unshield(sentence)
        return {"question": sentence, "prompt": "", "continuation": sentence}


class BareSentenceProber(SentenceProber):
    """Where the tokenizer adds no start token there is none, and the first token is not scored."""

    _adds_start = False


PROBERS = {"answer": Prober, "sentence": SentenceProber, "bare-sentence": BareSentenceProber}
