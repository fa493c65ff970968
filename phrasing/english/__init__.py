"""How English says a relation: word forms, nouns and verbs, and sentences with slots for names."""
