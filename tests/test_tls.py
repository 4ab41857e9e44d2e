import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from distributed import Security

from sre.engine.tls import isolate_tls_errors


def open_tls_pair(security, stack):
    server, client = socket.socketpair()
    server_context = security.get_listen_args("scheduler")["ssl_context"]
    client_context = security.get_connection_args("client")["ssl_context"]
    with ThreadPoolExecutor(1) as pool:
        accepted = pool.submit(server_context.wrap_socket, server, server_side=True)
        client = stack.enter_context(client_context.wrap_socket(client))
    return stack.enter_context(accepted.result()), client


def test_isolate_tls_errors_protects_healthy_connection_from_broken_one(monkeypatch):
    monkeypatch.setattr(ssl.SSLContext, "sslsocket_class", ssl.SSLSocket)  # restored afterwards
    isolate_tls_errors()
    security = Security.temporary()
    with ExitStack() as stack:
        healthy, _ = open_tls_pair(security, stack)
        broken, peer = open_tls_pair(security, stack)
        peer.close()
        with pytest.raises(ConnectionError):
            broken.send(b"data")
        healthy.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)
