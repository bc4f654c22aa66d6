"""Which news comments are about their article. See docs/api.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from newsim.analysis.warehouse import connect
    from newsim.api import Explanation, Judgement, Model, load_model

__version__ = "0.4.0"
__all__ = ["Explanation", "Judgement", "Model", "connect", "load_model"]


def __getattr__(name: str) -> Any:
    """Loads the API at first use, so that the command line and the engines start without it."""
    if name not in __all__:
        raise AttributeError(f"module 'newsim' has no attribute {name!r}")
    return getattr(importlib.import_module("newsim.analysis.warehouse" if name == "connect" else "newsim.api"), name)
