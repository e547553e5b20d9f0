"""Federated tuning of a prompt for a model that can only be queried. See docs/fedone.md."""

from fl_plugins.fedone._tune import Round, Tuned, tune
from fl_plugins.fedone._vocabulary import vocabulary

__all__ = ["Round", "Tuned", "tune", "vocabulary"]
