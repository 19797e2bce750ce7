"""`headrace checkpoint`: its flags, and `show`."""

import argparse
import asyncio
from collections.abc import Iterator, Mapping
from typing import Any

from headrace.cli.output import emit, table, timestamp
from headrace.monitoring.overview import in_order
from headrace_checkpoint import Metastore, format_position

from . import transfers
from .reset import TO, delete, reset
from .selection import add_selection, each_ingest, select

_MOST_ACTS = 20
_MOST_MOVES_SHOWN = 4
_TRANSFERS = {
    "rename": "give a stopped ingest another name",
    "move": "move the checkpoint of a folder to another metastore",
    "adopt": "go on in a copied or restored database, in the original's place",
    "unsubscribe": "remove the subscription that an ingest left when its database moved",
}


def add_to(commands: Any) -> None:
    commands = commands.add_parser("checkpoint").add_subparsers(
        title="commands", metavar="COMMAND", required=True
    )
    showing = commands.add_parser("show", help="show the positions, and what was done to them")
    add_selection(showing)
    showing.set_defaults(command=_show)

    resetting = commands.add_parser(
        "reset",
        help="skip records, or read them again",
        description="Move a checkpoint. Rows in the sink stay, so records that are read again are stored "
        "again. It says what will change and asks first, and the metastore records it.",
    )
    resetting.set_defaults(command=reset)
    deleting = commands.add_parser(
        "delete",
        help="forget an ingest, and remove its subscription",
        description="Delete a checkpoint, and the subscription that Headrace made for it. Rows and dead "
        "letters stay. It refuses beside a running ingest, asks first, and the metastore records it.",
    )
    deleting.set_defaults(command=delete)
    renaming, moving, adopting, leaving = (
        _add_transfer(commands, act, purpose) for act, purpose in _TRANSFERS.items()
    )
    for parser in (resetting, deleting, renaming, moving, adopting, leaving):
        add_selection(parser, name="The ingest.")
        parser.add_argument("--yes", action="store_true", help="Do not ask.")
    renaming.add_argument("--to", required=True, help="Its new name.")
    moving.add_argument("--to", required=True, help="The new metastore's URL, or the folder's for its own.")
    moving.add_argument("--sink", help="The folder's URL, unless METASTORE or --to is that.")
    adopting.add_argument(
        "--destination", action="store_true", help="Accept a table or folder that was dropped or replaced."
    )
    leaving.add_argument("--subscription", required=True, dest="left", help="As the log named it.")
    for parser in (resetting, deleting, leaving):
        parser.add_argument("--source", help="Its source URL, which the metastore does not keep.")
        parser.add_argument("--source-file", metavar="FILE", help="A file that holds that URL.")
    resetting.add_argument("--to", required=True, help=TO.help)
    resetting.add_argument("--partition", action="append", default=[], help="Only this one. May be repeated.")
    resetting.add_argument("--topic", action="append", default=[], help="Only this one's. May be repeated.")
    deleting.add_argument("--keep-subscription", action="store_true", help="Do not connect to the broker.")


def _add_transfer(commands: Any, act: str, purpose: str) -> Any:
    parser = commands.add_parser(act, help=purpose, description=f"{purpose.capitalize()}. It asks first.")
    parser.set_defaults(command=lambda arguments: asyncio.run(getattr(transfers, act)(arguments)) or 0)
    return parser


def _show(arguments: argparse.Namespace) -> int:
    for name, metastore in each_ingest(select(arguments)):
        fields = _fields(metastore, name)
        emit(fields, _lines(fields), as_json=arguments.json)
    return 0


def _fields(metastore: Metastore, ingest: str) -> dict[str, Any]:
    checkpoint, published = metastore.load(ingest), metastore.published(ingest)
    return {
        "ingest": ingest,
        "epoch": checkpoint.epoch,
        "identity": metastore.identity(ingest) or {},
        "topics": dict(checkpoint.topics),
        "partitions": [
            {
                "partition": partition,
                "position": format_position(checkpoint.position(partition)) or None,
                "published_above": len(checkpoint.sequences.get(partition, ())),
                "published_at": timestamp(published[partition][0]) if partition in published else None,
            }
            for partition in in_order({*checkpoint.positions, *published})
        ],
        "history": [
            {
                "at": timestamp(act.at),
                "act": act.act,
                "partitions": _moves(act.act, act.detail),
                "cause": act.detail.get("cause"),
            }
            for act in metastore.history.acts(ingest, _MOST_ACTS)
        ],
    }


def _moves(act: str, detail: Mapping[str, Any]) -> list[dict[str, str | None]]:
    side = "from" if act == "delete" else "to"
    moves = detail.get("partitions") or {p: {side: at} for p, at in detail.get("positions", {}).items()}
    return [
        {"partition": p, **{end: format_position(moves[p].get(end, ())) or None for end in ("from", "to")}}
        for p in in_order({*moves})
    ]


def _lines(fields: dict[str, Any]) -> Iterator[str]:
    yield f"{fields['ingest']}: epoch {fields['epoch']}"
    yield from (f"  {key}: {value}" for key, value in fields["identity"].items())
    rows = [
        (each["partition"], _position(each), each["published_at"] or "never") for each in fields["partitions"]
    ]
    if rows:
        yield from table([("PARTITION", "POSITION", "LAST PUBLISH"), *rows])
    for act in fields["history"]:
        moves = [
            f"{move['partition']} from {move['from'] or '-'} to {move['to'] or '-'}"
            for move in act["partitions"]
            if move["from"] != move["to"]
        ]
        if more := len(moves[_MOST_MOVES_SHOWN:]):
            moves[_MOST_MOVES_SHOWN:] = [f"and {more:,} more"]
        yield f"  {act['at']} {act['act']} {', '.join(moves)}".rstrip()


def _position(partition: Mapping[str, Any]) -> str:
    above = partition["published_above"]
    return (partition["position"] or "-") + (f" and {above:,} above it" if above else "")
