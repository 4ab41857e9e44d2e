"""A workaround for a CPython bug that lets one broken TLS connection break all the others.

After a system error such as EPIPE, `ssl` leaves an entry in the thread's OpenSSL error queue. The
next non-blocking read of any healthy socket in that thread then reports the same error. See
https://github.com/python/cpython/issues/148594.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def isolate_tls_errors() -> None:
    """Make each TLS socket that this process creates from now on clear the queue after an error."""
    ssl.SSLContext.sslsocket_class = _QueueClearingSocket


def _clear_queue_on_error(method: Callable[..., Any]) -> Callable[..., Any]:
    def call_method(*arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except ConnectionError:
            # `ssl` has no function that clears the queue, but a failing `set_ciphers` does so.
            with suppress(ssl.SSLError):
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("no such cipher")
            raise

    return call_method


class _QueueClearingSocket(ssl.SSLSocket):
    do_handshake = _clear_queue_on_error(ssl.SSLSocket.do_handshake)
    read = _clear_queue_on_error(ssl.SSLSocket.read)
    send = _clear_queue_on_error(ssl.SSLSocket.send)
