"""Federated in-context learning: answers from examples that stay with their owners.

See docs/fedicl.md.
"""

from fl_plugins.fedicl._answer import Found, Round, answer

__all__ = ["Found", "Round", "answer"]
