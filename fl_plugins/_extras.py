"""The message for a framework that is not installed."""

from importlib.util import find_spec


def require(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise ModuleNotFoundError(
            f"this part of fl_plugins needs {' and '.join(missing)}; "
            f'in your clone of fedrw, run: pip install ".[{extra}]"',
            name=missing[0],
        )
