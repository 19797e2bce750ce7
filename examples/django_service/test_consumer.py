import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path


def test_an_order_that_the_database_refuses_is_a_dead_letter(headrace_nats_topic, tmp_path):
    def run(*arguments):
        variables = {"DJANGO_SETTINGS_MODULE": "settings", "PYTHONPATH": str(Path(__file__).parent)}
        command = [sys.executable, "-m", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | variables, text=True)

    headrace_nats_topic.send(
        {"id": n, "customer": "Ada", "cents": cents} for n, cents in enumerate([5, -1, 7])
    )
    run("django", "migrate", "--run-syncdb")
    flags = [
        "--name=billing",
        "--metastore=django://default",
        "--model=consumer:Order",
        "--on-error=dead_letter",
    ]
    run("headrace", "run", headrace_nats_topic.url, "consumer:bill", *flags, "--until-caught-up")

    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        assert shop.execute("SELECT cents FROM shop_bill").fetchall() == [(5,), (7,)]
    assert "IntegrityError" in run("headrace", "dead-letters", "list", "django://default")
