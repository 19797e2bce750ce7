"""Transactions, on a broker of their own. Only Pulsar's Java client makes them, so this needs a JDK."""

import asyncio
import json
import subprocess

import pytest

import headrace
from headrace.testing import audit, servers
from headrace.testing.servers.pulsar import java
from integration_tests.harness import create_table, record
from tests.support import soon

pytestmark = pytest.mark.xdist_group("pulsar_transactions")

# Each line of input is a payload for the open transaction, or the word that ends it. Each is answered.
PRODUCER = """
import java.util.Scanner;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.transaction.Transaction;

public class Producer {
    public static void main(String[] arguments) throws Exception {
        var client = PulsarClient.builder().serviceUrl(arguments[0]).enableTransaction(true).build();
        var producer = client.newProducer().topic(arguments[1]).sendTimeout(0, TimeUnit.SECONDS).create();
        Transaction open = null;
        for (var lines = new Scanner(System.in); lines.hasNextLine(); System.out.println("done")) {
            var line = lines.nextLine();
            if (open == null) {
                open = client.newTransaction().withTransactionTimeout(5, TimeUnit.MINUTES).build().get();
            }
            if (line.startsWith("{")) {
                producer.newMessage(open).value(line.getBytes()).send();
            } else {
                (line.equals("commit") ? open.commit() : open.abort()).get();
                open = null;
            }
        }
    }
}
"""


class Transactions:
    def __init__(self, process):
        self._process = process
        self._open = []
        self.committed = []

    def send(self, numbers):
        for number in numbers:
            self._open.append(record(number, 0))
            self._say(json.dumps(self._open[-1]))

    def end(self, how):
        self._say(how)
        self.committed += self._open if how == "commit" else []
        self._open = []

    def _say(self, line):
        print(line, file=self._process.stdin, flush=True)
        assert "done\n" in iter(self._process.stdout.readline, ""), "the producer has ended"


@pytest.fixture
def broker():
    with servers.Pulsar(settings={"transactionCoordinatorEnabled": "true"}) as server:
        server.create_topic("orders", partitions=0)
        yield server


@pytest.fixture
def transactions(broker, tmp_path):
    (tmp_path / "Producer.java").write_text(PRODUCER)
    command = [*java(), "Producer.java", f"pulsar://{broker.address}", "orders"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as process:
        yield Transactions(process)
        process.kill()


async def test_stores_only_committed_records_and_passes_the_markers(broker, transactions, sqlite_store):
    store, url = sqlite_store, broker.url("orders", subscription="s")
    create_table(store)

    async def catch_up(table="events", **options):
        source = broker.url("orders", subscription="s" if table == "events" else table, **options)
        async with headrace.Service(
            [headrace.Ingest(source, store.sink(table), until_caught_up=True)]
        ) as run:
            await run.wait()
        return store.count(table)

    def alternate(first, last):
        for number in range(first, last, 5):
            transactions.send(range(number, number + 5))
            transactions.end("abort" if number % 10 else "commit")

    # The topic ends in an aborted transaction, then in an open one, then in a commit's marker.
    alternate(0, 100)
    assert await catch_up() == 50
    transactions.send(range(100, 105))
    assert await catch_up() == 50
    transactions.end("commit")
    assert await catch_up() == 55
    assert await catch_up("later", start="latest") == 0

    async with headrace.Service([headrace.Ingest(url, store.sink(), pipelines=2)]):
        await asyncio.to_thread(alternate, 110, 1110)
        await soon(lambda: store.count() >= 555 and broker.backlog("orders", "s") == 0)
    stored = store.dicts("SELECT id, part, big, ratio, note FROM events ORDER BY arrival")
    audit(transactions.committed, stored, partition=lambda sent: 0).check()
    assert await catch_up("later") == 500
