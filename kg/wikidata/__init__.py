"""Extracting graphs from Wikidata, or from any SPARQL endpoint."""
