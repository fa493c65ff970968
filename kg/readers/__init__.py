"""Users' files and objects, read into facts and labels."""
