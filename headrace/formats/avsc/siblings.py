"""Finds the .avsc files that define the names which a schema file uses."""

from pathlib import Path

from headrace.contracts.text import decode_text
from headrace.formats.codec import BadSchema

from .names import UndefinedName, resolve
from .schema import SchemaDocument

_MOST_BYTES = 64 << 20  # Of all the files together.
_MOST_NAMED = 3


def needed_siblings(path: Path, document: SchemaDocument) -> dict[str, str]:
    """The text of each file in the same folder that the document needs, by name. Raises `BadSchema`."""
    if not (wanted := document.undefined()):
        return {}
    candidates, skipped = _read_folder(path)
    needed: list[SchemaDocument] = []
    while found := [each for each in candidates if not wanted.isdisjoint(each.definitions)]:
        needed += found
        candidates = [each for each in candidates if each not in found]
        wanted = {name for each in found for name in each.undefined()}
    try:
        resolve(document, needed)
    except UndefinedName as error:
        notes = "".join(f". Skipped {note}" for note in skipped[:_MOST_NAMED])
        raise BadSchema(f"{error}. Define it there, or in an .avsc file in the same folder{notes}") from None
    return {each.source: each.text for each in needed}


def _read_folder(path: Path) -> tuple[list[SchemaDocument], list[str]]:
    """The other schemas, and why any were skipped. A broken file matters only if a name stays undefined."""
    documents, skipped, room = [], [], _MOST_BYTES
    for other in sorted(path.parent.glob("*.[aA][vV][sS][cC]")):
        try:
            if other.name == path.name or not other.is_file():
                continue
            if (size := other.stat().st_size) > room:
                skipped.append(f"{other.name}: the folder's schemas have over {_MOST_BYTES >> 20} MiB")
                continue
            room -= size
            documents.append(SchemaDocument(decode_text(other.read_bytes()), other.name))
        except OSError as error:
            skipped.append(f"{other.name}: {error.strerror}")
        except UnicodeDecodeError:
            skipped.append(f"{other.name}, which is not UTF-8")
        except BadSchema as error:
            skipped.append(f"a file that is {error}")
    return documents, skipped
