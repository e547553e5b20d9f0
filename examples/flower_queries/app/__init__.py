"""A Flower app. Keep data out of this folder: Flower sends its JSON files to every node."""
