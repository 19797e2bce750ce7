"""A fault in a binary payload, and the field in which it lies."""

from headrace.contracts import Reject

from .values import show

_MOST_STEPS_SHOWN = 8


class Malformed(Exception):
    """A payload cannot be read. Each enclosing reader adds its field or index to the path."""

    def __init__(self, why: str) -> None:
        super().__init__(why)
        self._steps: list[str] = []

    def in_field(self, name: str) -> "Malformed":
        self._steps.append(f".{name}")
        return self

    def in_item(self, key: int | str) -> "Malformed":
        self._steps.append(f"[{show(key)}]")
        return self

    def reject(self) -> Reject:
        path = "".join(self._steps[::-1][:_MOST_STEPS_SHOWN]).removeprefix(".")
        path += "..." * (len(self._steps) > _MOST_STEPS_SHOWN)
        return Reject(f"field {path!r}: {self}" if path else str(self))


class NotInSchema(Malformed):
    """A payload has a field or a value that a newer version of its schema may define."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what}; the writer's schema is probably newer")


def too_deep(max_depth: int) -> Malformed:
    return Malformed(f"it is nested deeper than max_depth, which is {max_depth}")
