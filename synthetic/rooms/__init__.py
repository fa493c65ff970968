"""First-person rooms: a graph of positions and moves, with a frame for each position."""
