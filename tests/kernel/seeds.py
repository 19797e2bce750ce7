"""Writes the fuzzer's first inputs into a folder: python -m tests.kernel.seeds FOLDER."""

import sys
from pathlib import Path

from aiokafka.record.default_records import DefaultRecordBatchBuilder

from tests.kernel.values import VALUES


def seeds():
    for case in range(108):
        for value in VALUES:
            yield b'J%c{"v":%b,"p":{"q":null},"i":[]}' % (case, value.encode())
        for branch in range(18):
            yield b"A%c\0%c\2a\0\0\2\0\0" % (case, 2 * branch)
    yield b"NMSG a 1 $JS.ACK.S.D.2.77.90.17.5 2\r\n{}\r\nHMSG a 1 $JS.ACK._.h.S.D.2.77.90.17.5 1 2\r\nab\r\n"
    batch = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1 << 20)
    for offset in range(3):
        batch.append(offset, 1000, b"key", b"value", [("name", b"value"), ("", None)][:offset])
    yield b"K" + 2 * bytes(batch.build())


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (folder / f"seed-{number}").write_bytes(seed)
