"""Which back end a server takes. Nothing here is started."""

import os

import pytest

from headrace.testing import Kafka, Nats, Postgres, Pulsar, ServerUnavailable
from headrace.testing.servers import server
from tests.support.servers.seaweedfs import SeaweedFS

URL = {"KAFKA_URL": "kafka://127.0.0.1:19092"}
NO_ENGINE = "no container engine answers"


@pytest.fixture
def machine(monkeypatch):
    def describe(variables, engine_problem=NO_ENGINE):
        for name in [name for name in os.environ if name.startswith("HEADRACE_TEST_")]:
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(f"HEADRACE_TEST_{name}", value)
        monkeypatch.setattr(server, "why_no_engine", lambda: engine_problem)

    return describe


CHOICES = {
    "a URL first": (URL, None, "at 127.0.0.1:19092 (from HEADRACE_TEST_KAFKA_URL)"),
    "then a container": ({"KAFKA_URL": "", "BACKEND": ""}, None, "in a container of apache/kafka:4.4.0"),
    "of another image": ({"KAFKA_IMAGE": "mirror/kafka:4"}, None, "in a container of mirror/kafka:4"),
    "then a process": ({}, NO_ENGINE, f"as a local process ({NO_ENGINE})"),
    "a forced process": (
        URL | {"BACKEND": "process"},
        None,
        "as a local process (HEADRACE_TEST_BACKEND=process)",
    ),
    "a forced container": (
        URL | {"BACKEND": "container"},
        None,
        "in a container of apache/kafka:4.4.0 (HEADRACE_TEST_BACKEND=container)",
    ),
}


@pytest.mark.parametrize(("variables", "engine_problem", "report"), CHOICES.values(), ids=list(CHOICES))
def test_the_choice_is_reported(machine, variables, engine_problem, report):
    machine(variables, engine_problem)
    assert str(Kafka()) == f"Kafka {report}"


def test_the_argument_wins_and_a_server_without_an_image_has_no_choice(machine):
    machine(URL | {"BACKEND": "container"}, None)
    assert (Kafka(backend="process").backend, SeaweedFS().backend) == ("process", "process")


MISTAKES = {
    "names no back end": (Kafka, {"BACKEND": "docker"}),
    NO_ENGINE: (Kafka, {"BACKEND": "container"}),
    "HEADRACE_TEST_NATS_URL is not set": (Nats, {"BACKEND": "url"}),
    "as kafka://localhost:9092 does": (Kafka, {"KAFKA_URL": "localhost:9092"}),
    "as nats://localhost:4222 does": (Nats, {"NATS_URL": "kafka://me:hunter2@localhost"}),
    "must name one host": (Postgres, {"POSTGRES_URL": "postgresql://me:hunter2@localhost:1,localhost:2/x"}),
    "has a login": (Nats, {"NATS_URL": "nats://me:hunter2@localhost"}),
    "a topic or an option": (Kafka, {"KAFKA_URL": "kafka://localhost/orders"}),
    "admin API": (Pulsar, {"PULSAR_URL": "pulsar://localhost"}),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named_without_its_password(machine, words):
    kind, variables = MISTAKES[words]
    machine(variables)
    with pytest.raises(ServerUnavailable, match=words) as raised:
        kind()
    assert "hunter2" not in str(raised.value)


def test_a_given_postgres_is_reported_without_its_password(machine):
    machine({"POSTGRES_URL": "postgres://me:hunter2@localhost/shop"})
    assert str(Postgres()) == "Postgres at localhost:5432 (from HEADRACE_TEST_POSTGRES_URL)"
