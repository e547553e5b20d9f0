"""One side of one library's run, each a program for that library's own environment."""
