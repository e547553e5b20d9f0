"""Counting duplicates inside a Flower app, through a server that relays only ciphertext.

See docs/flower.md.
"""

from fl_plugins._extras import require

require("flower", "flwr")

from fl_plugins.flower._client import counts, register
from fl_plugins.flower._server import Summary, count_duplicates

__all__ = ["Summary", "count_duplicates", "counts", "register"]
