"""Says which private names a new release of a broker's client has dropped, and keeps them in `_client`."""

import ast
import importlib.util
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

CLIENTS = {"headrace_kafka": "aiokafka", "headrace_nats": "nats", "headrace_pulsar": "pulsar"}
# Those of asyncio and of named tuples.
STANDARD = {"_over_ssl", "_replace"}


def folder_of(package):
    return Path(importlib.util.find_spec(package).submodule_search_locations[0])


def foreign_names(files, own_files):
    """The private attributes that they use, and that the connector does not define itself."""
    own_text = "".join(path.read_text() for path in own_files)
    return {
        node.attr
        for path in files
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and re.fullmatch(r"_[a-z]\w*", node.attr)
        if not (isinstance(node.value, ast.Name) and node.value.id == "self")
        if node.attr not in STANDARD and f"def {node.attr}(" not in own_text
    }


@pytest.mark.parametrize(("connector", "client"), CLIENTS.items())
def test_the_client_has_every_private_name_that_the_connector_uses(connector, client):
    outside, inside = (list(folder_of(connector).glob(where)) for where in ("*.py", "_client/*.py"))
    assert foreign_names(outside, outside) == set()
    theirs = set(re.findall(r"\w+", "".join(path.read_text() for path in folder_of(client).rglob("*.py"))))
    assert foreign_names(inside, []) - theirs == set()


def test_the_pulsar_binding_has_all_that_the_connector_calls():
    import _pulsar

    text = (folder_of("headrace_pulsar") / "_client/binding.py").read_text()
    classes = [value for value in vars(_pulsar).values() if isinstance(value, type)]
    theirs = {*dir(_pulsar), *(name for each in classes for name in dir(each))}
    used = set(re.findall(r"\b(?:_pulsar|_native|settings)\.(\w+)", text))
    assert len(used) > 20 and used - theirs == set()


def test_every_result_of_the_pulsar_client_has_a_name():
    import _pulsar

    from headrace import HeadraceError
    from headrace_pulsar._client.binding import Client

    client = Client(SimpleNamespace(address="broker:6650", timeout_s=1))
    for number in range(1, 47):
        with pytest.raises(HeadraceError, match=r"^[^?]*$") as raised:
            client.check("orders", _pulsar.Result(number))
    assert "(Disconnected)" in str(raised.value)
