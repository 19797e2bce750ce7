import socket

import pytest

from tests.support.proxy import Proxy


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        yield listener


@pytest.fixture
def proxy(listener):
    with Proxy(f"127.0.0.1:{listener.getsockname()[1]}") as proxy:
        yield proxy


@pytest.fixture
def connect(listener, proxy):
    """Gives both ends of a new connection through the proxy."""
    ends = []

    def connect():
        ends.append(socket.create_connection(proxy.address.split(":"), timeout=60))
        ends.append(listener.accept()[0])
        ends[-1].settimeout(60)
        return ends[-2:]

    yield connect
    for end in ends:
        end.close()


def passes(sender, receiver, data=b"hello"):
    sender.sendall(data)
    return receiver.recv(1000) == data


def is_silent(end):
    end.settimeout(0.1)
    try:
        end.recv(1)
    except TimeoutError:
        return True
    finally:
        end.settimeout(60)
    return False


def test_counts_what_passes_and_cuts_both_ends(proxy, connect):
    client, server = connect()
    assert passes(client, server, b"up") and passes(server, client, b"down")
    assert (proxy.bytes_up, proxy.bytes_down) == (2, 4)
    assert proxy.cut() == 1
    assert client.recv(1) == server.recv(1) == b""
    assert passes(*connect())


@pytest.mark.parametrize("new", [True, False])
def test_a_stall_holds_back_data_and_the_close(proxy, connect, new):
    client, server = connect()
    assert passes(client, server)
    assert proxy.stall(new=new) == 1
    client.sendall(b"late")
    client.close()
    later_client, later_server = connect()
    later_client.sendall(b"x")
    assert is_silent(server)
    assert is_silent(later_server) if new else later_server.recv(1) == b"x"
    proxy.resume()
    assert (server.recv(9), server.recv(9)) == (b"late", b"")


@pytest.mark.parametrize("how", ["cut", "stall"])
def test_the_server_gets_the_commit_and_the_client_no_answer(proxy, connect, how):
    client, server = connect()
    struck = getattr(proxy, f"{how}_after_commit")("INSERT")
    for piece in (b"SELECT", b"COMMIT\0", b"INS", b"ERT", b"COM"):
        assert passes(client, server, piece) and passes(server, client)
    assert not struck.is_set()
    assert passes(client, server, b"MIT\0")
    assert struck.wait(60)
    server.sendall(b"done")
    if how == "stall":
        assert is_silent(client)
        proxy.resume()
    assert client.recv(9) == (b"done" if how == "stall" else b"")
