from typing import Any


def read_experiments(entries: Any, system: Any, definitions: Any) -> Any:
    return (), ()


def read_input(entry: Any, time: str, span: Any) -> Any:
    raise NotImplementedError
