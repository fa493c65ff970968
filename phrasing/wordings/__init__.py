"""Every built-in wording and word list, as data."""

from pathlib import Path

WORDINGS = Path(__file__).parent
