"""Replies in free text: what is asked, how they are written, and how they are judged."""
