"""Language models to query, and the meter that counts what they cost. See docs/models.md."""

import importlib
from typing import TYPE_CHECKING, Any

from fl_plugins._extras import require
from fl_plugins.llm._meter import Budget, BudgetSpent, Meter, Model, Usage

if TYPE_CHECKING:
    from fl_plugins.llm._embedder import Embedder
    from fl_plugins.llm._endpoint import Endpoint
    from fl_plugins.llm._local import LocalModel

__all__ = ["Budget", "BudgetSpent", "Embedder", "Endpoint", "LocalModel", "Meter", "Model", "Usage"]

# Loaded on first use, so that an endpoint needs no torch and a local model no openai.
_LAZY = {
    "Embedder": ("_embedder", "huggingface", "torch", "transformers"),
    "Endpoint": ("_endpoint", "openai", "openai"),
    "LocalModel": ("_local", "huggingface", "torch", "transformers"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, *needs = _LAZY[name]
    require(*needs)
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
