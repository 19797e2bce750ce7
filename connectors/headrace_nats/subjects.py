"""Subject filters, and the names that go into API subjects."""

import itertools
import re

_NAME = re.compile(r"[^\s.*>/\\]{1,255}")
NAME_RULE = "no space, dot, slash, * or >"


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text)) and text.isprintable()


def parse_filter(value: object) -> str:
    """The subjects sorted and joined by commas, so that one filter has one spelling."""
    given = value if isinstance(value, list | tuple) else str(value).split(",")
    subjects = sorted({str(subject).strip() for subject in given})
    if not subjects or not all(map(_is_subject, subjects)):
        raise ValueError("subjects such as orders.*.paid or orders.>, with commas between them")
    if any(itertools.starmap(overlap, itertools.combinations(subjects, 2))):
        raise ValueError("subjects that do not overlap")
    return ",".join(subjects)


def overlap(one: str, other: str) -> bool:
    """Whether some subject matches both."""
    for ours, theirs in itertools.zip_longest(one.split("."), other.split(".")):
        if ours is None or theirs is None:
            return False
        if ">" in (ours, theirs):
            return True
        if ours != theirs and "*" not in (ours, theirs):
            return False
    return True


def covers(wider: str, other: str) -> bool:
    """Whether every subject that matches `other` matches `wider`."""
    for ours, theirs in itertools.zip_longest(wider.split("."), other.split(".")):
        if ours == ">" and theirs is not None:
            return True
        if ours is None or theirs in (None, ">") or ours not in ("*", theirs):
            return False
    return True


def _is_subject(subject: str) -> bool:
    tokens = subject.split(".")
    return all(tokens) and ">" not in tokens[:-1] and " " not in subject and subject.isprintable()
