"""Adapters for trainers and Flower, and the query-only methods. Most need an extra."""
