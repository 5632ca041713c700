"""The HTTP server for the chat and judging pages."""

import ipaddress
import logging
import socket

from flask import Flask
from waitress.server import create_server

from rensou.schemas.errors import UsageError
from rensou.web.app import MAX_BODY_BYTES

_THREAD_COUNT = 8


class WebServer:
    """Binds its socket on construction, so that a port conflict is reported before any model is loaded."""

    def __init__(self, host: str, port: int) -> None:
        try:
            self._socket = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, TypeError) as error:  # TypeError: `host` cannot be IDNA-encoded
            reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
            raise UsageError(f"Cannot bind port {port} on {host} ({reason}): use another `port` or `host`.") from None
        bound_address, port = self._socket.getsockname()[:2]
        address = ipaddress.ip_address(bound_address)
        self.is_loopback = address.is_loopback
        self.host_names = [host] if self.is_loopback else [host, socket.gethostname()]
        url_host = socket.gethostname() if address.is_unspecified else f"[{host}]" if ":" in host else host
        self.url = f"http://{url_host}:{port}"

    def serve_forever(self, app: Flask) -> None:
        """Serve `app` until the process is interrupted."""
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # queued thumbnail requests are normal
        # Well above the application's limit, so that the application's clearer error message is returned.
        body_limit = 16 * MAX_BODY_BYTES
        create_server(app, sockets=[self._socket], threads=_THREAD_COUNT, max_request_body_size=body_limit).run()
