"""Where settings come from, and what is said when one is wrong."""

import argparse
import codecs
from pathlib import Path

import pytest

from headrace import Option
from headrace.cli.config.file import expand, read_toml
from headrace.cli.config.options import COMMON_OPTIONS, RUNNER_OPTIONS
from headrace.cli.config.settings import load
from headrace.ingest import plan_of
from headrace.testing.memory import MemorySource

ROOT = Path(__file__).parents[2]
ORDERS = '[ingests.orders]\nsource = "kafka://localhost/orders"\nsink = "sqlite:///shop.db"\n'


def plans(path, **flags):
    return {s.name: plan_of(s.ingest()) for s in load(argparse.Namespace(**flags), path).ingests}


def test_flags_win_over_the_environment_over_the_ingest_over_the_top(config, monkeypatch):
    keys = ["max_rejects", "max_depth", "max_columns", "max_stops"]
    path = config(
        "".join(f"{key} = 1\n" for key in keys) + ORDERS + "".join(f"{key} = 2\n" for key in keys[:3])
    )
    for key in keys[:2]:
        monkeypatch.setenv(f"HEADRACE_{key.upper()}", "3")
    settings = plans(path, max_rejects="4")["orders"].settings
    assert [settings[key] for key in keys] == [4, 3, 2, 1]


def test_a_flag_turns_off_what_the_file_turns_on(cli, config, source):
    path = config(f'[ingests.a]\nsource = "{source}"\nsink = "sqlite:///a.db"\nscale_down_at_rollover = true')
    assert "ingest 'a': with scale_down_at_rollover" in cli("check", "--config", path, status=2).err
    cli("check", "--config", path, "--no-scale-down-at-rollover")


def test_every_option_is_a_flag_a_variable_and_a_key(cli, config, monkeypatch, capsys):
    with pytest.raises(SystemExit):
        cli("run", "--help")
    flags = capsys.readouterr().out.split()
    for option in (*COMMON_OPTIONS, *RUNNER_OPTIONS):
        assert f"--{option.name.replace('_', '-')}" in [flag.rstrip(",") for flag in flags]
        if option.default is not None:
            monkeypatch.setenv(f"HEADRACE_{option.name.upper()}", str(option.default))
            assert option.name in load(argparse.Namespace(), None).runner.given([option])
            monkeypatch.delenv(f"HEADRACE_{option.name.upper()}")
            path = config(f'{option.name} = "{option.default}"\n{ORDERS}')
            assert option.name in load(argparse.Namespace(), path).ingests[0].given([option])


def test_what_is_set_for_all_goes_to_those_that_have_such_an_option(config):
    lake = '[ingests.lake]\nsource = "nats://localhost/S"\nsink = "parquet:///lake"\n'
    found = plans(config(f'file_size = "5 MB"\nsession_timeout = "9s"\n{ORDERS}{lake}'))
    assert found["orders"].source().settings["session_timeout"] == 9
    assert found["lake"].settings["file_size"] == 5_000_000


def test_the_example_is_valid(monkeypatch):
    monkeypatch.setenv("PG_PASSWORD", "s3cret")
    assert list(plans(ROOT / "examples/headrace.toml")) == ["orders", "clicks"]


PLACEHOLDERS = {
    "a variable": ("${A}-${A}", "p@ss/${B}-p@ss/${B}"),
    "a default": ("${UNSET:-x:y}${EMPTY:-z}${UNSET:-}", "x:yz"),
    "an escape": ("$${A} $A $", "${A} $A $"),
    "a file": ("${file:secret}", "from file"),
    "a password": ("postgresql://${UNSET:-me}:${A}@db/x", "postgresql://me:p%40ss%2F%24%7BB%7D@db/x"),
    "a port": ("kafka://host:${UNSET:-1,b:2}/t", "kafka://host:1,b:2/t"),
    "nested": ({"a": ["${UNSET:-1}", 2]}, {"a": ["1", 2]}),
}


@pytest.mark.parametrize(("written", "value"), PLACEHOLDERS.values(), ids=list(PLACEHOLDERS))
def test_placeholders(written, value, monkeypatch):
    monkeypatch.setenv("A", "p@ss/${B}")
    monkeypatch.setenv("EMPTY", "")
    Path("secret").write_bytes(codecs.BOM_UTF8 + b"from file\r\n")
    assert expand(written) == value


def test_any_secret_and_any_url_can_come_from_a_file(cli, config, source, store, monkeypatch):
    monkeypatch.setattr(MemorySource, "options", (*MemorySource.options, Option("token", "", secret=True)))
    for name, text in {"source": source, "sink": store.url, "token": "s3cret"}.items():
        Path(name).write_text(f"{text}\n")
    path = config('[ingests.a]\nsource_file = "source"\nsink_file = "sink"\ntoken_file = "token"')
    assert plans(path)["a"].source().settings["token"] == "s3cret"

    cli("run", "--source-file=source", store.url, "--until-caught-up")
    assert store.count() == 10
    monkeypatch.setenv("HEADRACE_METASTORE_FILE", "sink")
    assert cli("status", "--json").objects[0]["ingest"] == "events"


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "end-of-file mark": lambda text: text.encode() + b"\x1a",
}


@pytest.mark.parametrize("save", SAVED.values(), ids=list(SAVED))
def test_a_file_saved_on_windows_reads_the_same(save):
    Path("a.toml").write_bytes(save('[ingests.a]\ntable = "caf\u00e9"\n'))
    assert read_toml(Path("a.toml")) == {"ingests": {"a": {"table": "caf\u00e9"}}}


def test_another_code_page_is_refused_and_not_guessed(cli):
    Path("a.toml").write_bytes(f'{ORDERS}table = "caf\u00e9"'.encode("cp1252"))
    assert "line 4 of" in cli("run", "--config=a.toml", status=2).err


AT = "ingest 'orders', key"
MISTAKES = {
    "a key": (
        f"{ORDERS}batch_sise = 1",
        f"{AT} batch_sise: there is no such key here. Did you mean 'batch_size'",
    ),
    "a connector's key": (f"{ORDERS}gruop = 'g'", "Did you mean 'group'"),
    "a key at the top": (f"log_levl = 'info'\n{ORDERS}", "key log_levl: there is no such key here. Did you"),
    "a runner's key": (f"{ORDERS}metrics = 9464", "move it above the first section"),
    "a name": (f"{ORDERS}name = 'x'", "named by its section"),
    "a section": (ORDERS.replace("ingests", "ingest"), "Did you mean 'ingests'"),
    "a dot in a name": (ORDERS.replace("s.orders]", "s.a.b]"), "ingest 'a', key b: there is no such key"),
    "a list of sections": ("[[ingests]]\nsink = 'x'", "needs a section [ingests.NAME]"),
    "nothing": ("", "needs a section [ingests.NAME]"),
    "a section twice": (ORDERS * 2, "Keep one of the two"),
    "a mistyped source": (ORDERS.replace("source", "sorce"), "Did you mean 'source'"),
    "no sink": (ORDERS.partition("sink")[0], "ingest 'orders': the key sink is missing"),
    "a value": (f"{ORDERS}batch_size = 'big'", f"{AT} batch_size: option batch_size: 'big' is not valid"),
    "no quotes": (f"{ORDERS}batch_size = 5MiB", "line 4, column 15). Write key = value"),
    "typographic quotes": (f"{ORDERS}table = \u201ct\u201d", "typographic quotes"),
    "an unset variable": (f"{ORDERS}table = '${{UNSET}}'", f"{AT} table: the variable UNSET is not set"),
    "an open placeholder": (f"{ORDERS}table = '${{s3cret'", "a placeholder is ${VAR}"),
    "a secret in a plain key": (f"{ORDERS}pipelines = '${{SECRET}}'", "its value is not valid"),
    "a URL in a plain key": (f"{ORDERS}pipelines = 'http://me:s3cret@h'", "its value is not valid"),
    "a secret for a path": (f"{ORDERS}metastore_file = 's3cret'", f"{AT} metastore_file: cannot read"),
    "a secret twice": (f"{ORDERS}metastore = 's3cret'\nmetastore_file = 'x'", "metastore is set too"),
    "a broken secret line": (f'{ORDERS}metastore = "s3cret', "is not valid TOML"),
    "a scheme": (ORDERS.replace("kafka://", "kafak://me:s3cret@"), f"{AT} source: no connector"),
    "a sink's option": (ORDERS.replace("sqlite:///shop.db", "postgresql://me:s3cret@db/x?a=1"), "'orders':"),
    "an invalid backslash": (ORDERS.replace("shop", "C:\\data\\shop"), "Write paths with /"),
    "a valid backslash": (ORDERS.replace("shop", "C:\\temp\\new"), f"{AT} sink: its path has a backslash"),
    "a literal backslash": (f"{ORDERS}schema_file = 'schemas\\a.avsc'", "its path has a backslash"),
}


@pytest.mark.parametrize(("text", "message"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_mistake_names_its_place_and_shows_no_secret(cli, config, text, message, monkeypatch):
    monkeypatch.setenv("SECRET", "s3cret")
    path = config(text)
    [line] = cli("run", "--config", path, status=2).err.splitlines()
    assert line.startswith(f"headrace: {path}")
    assert message in line
    assert "s3cret" not in line


def test_mistakes_outside_the_file(cli, config, monkeypatch):
    path = config(ORDERS)
    assert "No such file" in cli("run", "--config=gone/a.toml", status=2).err
    assert "not both" in cli("run", "kafka://h/t", "--config", path, status=2).err
    assert "Did you mean 'orders'" in cli("run", "--config", path, "--name=order", status=2).err
    assert "the source is missing" in cli("run", status=2).err
    monkeypatch.setenv("HEADRACE_PIPELINES", "many")
    assert "HEADRACE_PIPELINES: option pipelines: 'many'" in cli("run", "--config", path, status=2).err


def test_paths_and_transforms_are_found_beside_the_file(cli, config, source, store, monkeypatch):
    Path("beside_the_file.py").write_text("def double(record):\n    return [record, record]\n")
    path = config(
        f'[ingests.a]\nsource = "{source}"\nsink = "sqlite:///store.db"\ntransform = "beside_the_file:double"'
    )
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    monkeypatch.setenv("HEADRACE_CONFIG", str(path))
    cli("run", "--until-caught-up")
    assert store.count() == 20
