"""What only the files of a Delta log tell: whether a commit was undone, and which entries can go."""

import json
import re
from datetime import datetime
from typing import Any

from headrace.sinks.lake.folder import Folder

LOG = "_delta_log"
# In the commitInfo of a commit that moves a marker: its id.
MARKER = "headraceMarker"
_REPLACING = re.compile(r"(CREATE OR )?REPLACE TABLE.*")
_ENTRY = re.compile(rf"{LOG}/(\d{{20}})\.(.+)")


def entry_path(version: int) -> str:
    return f"{LOG}/{version:020}.json"


def was_undone(folder: Folder, marker_id: str, version: int, *, sound: int) -> bool:
    """Walk back from `version` to the marker's last commit, or to a version that is known to be `sound`.

    A restore leads on to the version that it restored. It has undone the commit if that lies in between.
    """
    target, target_ms = version, None
    for at in range(version, sound, -1):
        if (info := _commit_info(folder, at)) is None:
            return at > target  # The log has been cleaned.
        is_skipped = at > target or (target_ms is not None and info.get("timestamp", 0) > target_ms)
        if info.get(MARKER) == marker_id:
            return is_skipped
        if is_skipped:
            continue
        target_ms, operation = None, info.get("operation", "")
        if _REPLACING.fullmatch(operation):
            return True
        if operation == "RESTORE":
            target, target_ms = _restored(info, at)
    if target < sound or target_ms is not None:
        return sound >= 0 and was_undone(folder, marker_id, version, sound=-1)
    return False


def _restored(info: dict[str, Any], at: int) -> tuple[int, int | None]:
    parameters = info.get("operationParameters") or {}
    if (version := parameters.get("version")) is not None:
        return int(version), None
    when = str(parameters.get("datetime") or parameters.get("timestamp"))
    try:
        return at, int(when) if when.isdigit() else int(datetime.fromisoformat(when).timestamp() * 1000)
    except ValueError:
        return -1, None  # It may have gone anywhere.


def _commit_info(folder: Folder, version: int) -> dict[str, Any] | None:
    if (text := folder.read(entry_path(version))) is None:
        return None
    actions = (json.loads(line) for line in text.splitlines() if b'"commitInfo"' in line)
    return next((action["commitInfo"] for action in actions if "commitInfo" in action), {})


def last_checkpoint(folder: Folder) -> int:
    try:
        return int(json.loads(folder.read(f"{LOG}/_last_checkpoint") or b"")["version"])
    except ValueError:  # There is none, or it is being written.
        return 0


def delete_before(folder: Folder, version: int) -> None:
    """Delete the entries that this version and later ones do not need, the oldest first."""
    entries = sorted((int(m[1]), m[2], m[0]) for m in map(_ENTRY.fullmatch, folder.list(LOG)) if m)
    base = max((at for at, kind, _ in entries if kind == "checkpoint.parquet" and at <= version), default=0)
    for at, _, path in entries:
        if at < base:
            folder.delete(path)
