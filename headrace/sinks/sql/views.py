"""The options that a view cannot serve, in either database."""

from headrace.contracts.columns import Column, Kind, Schema, Type
from headrace.schema import SchemaOptions
from headrace_checkpoint import ConfigError

# Any that exists and is not ours.
_THEIRS = Schema(columns=(Column(name="", field="", type=Type(kind=Kind.ANY)),), ours=False)


def refuse_for_view(name: str, options: SchemaOptions) -> None:
    if options.key:
        raise ConfigError(
            f"key={','.join(options.key)} needs a table, and {name!r} is a view: a row that it hides could "
            "be neither replaced nor deleted. Name the table below it with table="
        )
    if options.new_fields(_THEIRS) == "add":
        raise ConfigError(
            f"new_fields=add needs a table, and {name!r} is a view, which cannot be given a column. Choose "
            "overflow, ignore or reject, or name the table below it with table="
        )
