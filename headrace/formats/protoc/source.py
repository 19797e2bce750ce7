"""Rewrites .proto text that a registry accepts into text that Google's compiler accepts too.

Confluent's registry has a parser of its own, which does not resolve options, and prints a map as the nested
message that it stands for. The rewrite changes nothing that decides how a payload is read, and keeps every
line number, so that the compiler's errors point into the original.
"""

import re
from collections import Counter
from collections.abc import Container, Iterator
from typing import Any

from .built_in import files_by_type

_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|(?P<code>"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|[\w.+-]+|\S)""",
    re.DOTALL,
)
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
# The options that can affect what a payload means, or whether the schema compiles.
_KEPT_OPTIONS = (
    "allow_alias",
    "default",
    "deprecated_legacy_json_field_conflicts",
    "features",
    "json_name",
    "message_set_wire_format",
    "packed",
)
# The compiler refuses `option map_entry`, so a nested message of this name stands in for it.
_MAP_MARKER = "HeadraceMapEntry"


class Source:
    """One .proto file. What it cannot make sense of is left as it is, for the compiler to report."""

    def __init__(self, text: str) -> None:
        self._text = text
        matches = [match for match in _TOKEN.finditer(text) if match["code"]]
        self._spans = [match.span() for match in matches]
        self._tokens = [match[0] for match in matches]
        self._closers = self._match_brackets()
        self._replaced: dict[int, str] = {}
        self.package = ""
        self.imports: list[str] = []
        self.declares_map_entries = False
        at = 0
        while at < len(self._tokens):
            at = self._scan(at)

    def rewritten(self, given_packages: Container[str]) -> str:
        """The new text. It imports the built-in types that it uses, unless their package is given."""
        pieces, done = [], 0
        for at, replacement in sorted(self._replaced.items()):
            start, end = self._spans[at]
            pieces += [self._text[done:start], replacement.ljust(end - start)]
            done = end
        used = {token.removeprefix(".") for at, token in enumerate(self._tokens) if at not in self._replaced}
        needed = {
            file
            for name, file in files_by_type().items()
            if name in used and name.rpartition(".")[0] not in given_packages
        }
        imports = [f'\nimport "{file}";' for file in sorted(needed.difference(self.imports))]
        return "".join([*pieces, self._text[done:], *imports])

    def _token(self, at: int) -> str:
        return self._tokens[at] if 0 <= at < len(self._tokens) else ""

    def _match_brackets(self) -> dict[int, int]:
        closers: dict[int, int] = {}
        opened: list[int] = []
        for at, token in enumerate(self._tokens):
            if token in _CLOSERS:
                opened.append(at)
            elif opened and token == _CLOSERS[self._tokens[opened[-1]]]:
                closers[opened.pop()] = at
        return closers

    def _scan(self, at: int) -> int:
        """Handle what starts at this token, and return the index of the next to look at."""
        token = self._tokens[at]
        if token == "[":
            return self._option_list(at)
        if self._token(at - 1) not in ("", ";", "{", "}"):
            return at + 1
        if token == "option":
            return self._option_statement(at)
        if token == "package" and self._token(at + 2) == ";":
            self.package = self._token(at + 1)
        elif token == "import":
            name = self._token(at + 1 + (self._token(at + 1) in ("public", "weak", "option")))
            if _is_string(name):
                self.imports.append(name[1:-1])
        return at + 1

    def _option_statement(self, at: int) -> int:
        if (end := self._option_end(at + 1)) is None or self._token(end) != ";":
            return at + 1
        if not self._is_kept(at + 1):
            self._drop(at, end + 1)
        if self._tokens[at + 1 : end] == ["map_entry", "=", "true"]:
            self._replaced[at] = f"message {_MAP_MARKER} {{}}"
            self.declares_map_entries = True
        return end + 1

    def _option_list(self, opening: int) -> int:
        options, end = [], opening
        while end == opening or self._token(end) == ",":
            if (after := self._option_end(end + 1)) is None:
                return end + 1
            options.append((end + 1, end := after))
        if self._token(end) != "]":
            return end
        kept = [stop for start, stop in options if self._is_kept(start)]
        for start, stop in options:
            if not self._is_kept(start):
                self._drop(start, stop + (stop != end))  # With its comma.
        if not kept:
            self._replaced[opening] = self._replaced[end] = ""
        elif kept[-1] != end:
            self._replaced[kept[-1]] = ""
        return end + 1

    def _option_end(self, at: int) -> int | None:
        """The index after `name = value`, or None if that is not what starts here."""
        while self._token(at) != "=":
            if self._token(at) == "(" and at in self._closers:
                at = self._closers[at]
            elif not _is_word(self._token(at)):
                return None
            at += 1
        at += 1
        if at in self._closers:
            return self._closers[at] + 1
        if _is_word(self._token(at)):
            return at + 1
        if not _is_string(self._token(at)):
            return None
        while _is_string(self._token(at)):
            at += 1
        return at

    def _is_kept(self, name: int) -> bool:
        # `features.(pb.java).x` is for generated code only, and needs an import.
        return self._tokens[name].partition(".")[0] in _KEPT_OPTIONS and self._token(name + 1) != "("

    def _drop(self, start: int, stop: int) -> None:
        self._replaced |= dict.fromkeys(range(start, stop), "")


def _is_word(token: str) -> bool:
    return re.match(r"[\w.+-]", token) is not None


def _is_string(token: str) -> bool:
    return len(token) > 1 and token[0] in "\"'" and token[0] == token[-1]


def restore_map_entries(file: Any) -> None:
    """In a compiled file, turn the messages that the rewrite marked back into map entries.

    One that could not be a map's entry stays a plain message, whose values are then read as a list.
    """
    messages = list(_messages(file, f".{file.package}".rstrip("."), file.message_type))
    uses = Counter(field.type_name for _, _, kind in messages for field in kind.field)
    for parent, name, kind in messages:
        names = [inner.name for inner in kind.nested_type]
        if _MAP_MARKER not in names:
            continue
        del kind.nested_type[names.index(_MAP_MARKER)]
        if parent is not file and uses[name] == 1 and _is_entry(kind, name, parent):
            kind.options.map_entry = True
            kind.ClearField("oneof_decl")
            for field in kind.field:
                field.label = field.LABEL_OPTIONAL
                field.ClearField("oneof_index")
                field.ClearField("proto3_optional")


def _messages(parent: Any, scope: str, kinds: Any) -> Iterator[tuple[Any, str, Any]]:
    """Each message at any depth, after its parent and its full name."""
    for kind in kinds:
        yield parent, (name := f"{scope}.{kind.name}"), kind
        yield from _messages(kind, name, kind.nested_type)


def _is_entry(kind: Any, name: str, parent: Any) -> bool:
    if [(field.name, field.number) for field in kind.field] != [("key", 1), ("value", 2)]:
        return False
    key, value = kind.field
    uses = [field for field in parent.field if field.type_name == name]
    return (
        not (kind.nested_type or kind.enum_type or key.type_name)
        and key.type not in (key.TYPE_BYTES, key.TYPE_FLOAT, key.TYPE_DOUBLE)
        and key.LABEL_REPEATED not in (key.label, value.label)
        and [field.label for field in uses] == [key.LABEL_REPEATED]
    )
