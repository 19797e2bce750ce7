"""Finding the user's code in a stack, to say where a pipeline is stuck."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import headrace_checkpoint

_OURS = tuple(
    folder + os.sep for folder in (str(Path(__file__).parent.parent), *headrace_checkpoint.__path__)
)
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")


class Place(NamedTuple):
    file: str
    line: int
    function: str

    @classmethod
    def of(cls, frame: FrameType) -> "Place":
        return cls(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)

    @property
    def is_ours(self) -> bool:
        return self.file.startswith(_OURS)

    @property
    def is_installed(self) -> bool:
        return any(part in self.file for part in _INSTALLED)

    @property
    def is_standard(self) -> bool:
        return (
            self.file.startswith(("<frozen ", sysconfig.get_path("stdlib") + os.sep))
            and not self.is_installed
        )

    def __str__(self) -> str:
        return f"{self.function} ({self.file}:{self.line})"


def frames_of_thread(ident: int | None) -> list[FrameType]:
    """Outermost first, as in all stacks here."""
    innermost = sys._current_frames().get(ident or 0)
    return [frame for frame, _ in traceback.walk_stack(innermost)][::-1] if innermost else []


def frames_of_coroutine(coroutine: object) -> list[FrameType]:
    """`Task.get_stack` gives only the outermost frame of one that waits."""
    frames = []
    while frame := getattr(coroutine, "cr_frame", None):
        frames.append(frame)
        coroutine = getattr(coroutine, "cr_await", None)
    return frames


def called_by_us(stack: Sequence[Place]) -> list[int]:
    """The indexes of the frames below ours that are neither ours nor the standard library's."""
    start = next((index for index, place in enumerate(stack) if place.is_ours), 0)
    return [i for i in range(start, len(stack)) if not (stack[i].is_ours or stack[i].is_standard)]


def culprit(stack: Sequence[Place]) -> Place | None:
    """The innermost frame of the user's own files, or else the installed function that we called."""
    foreign = [stack[index] for index in called_by_us(stack)]
    own_files = [place for place in foreign if not place.is_installed]
    return own_files[-1] if own_files else next(iter(foreign), None)


def whereabouts(stack: Sequence[Place]) -> Place | None:
    """The culprit, or else our own innermost frame."""
    return culprit(stack) or next((place for place in reversed(stack) if place.is_ours), None)
