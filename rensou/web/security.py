"""Access tokens, and protection against cross-site requests and DNS rebinding."""

import ipaddress
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from flask import Blueprint, Flask, Response, abort, request

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class AccessTokens:
    """The chat names the models, so its token is separate from the judges'. If `judging` is None, none is required."""

    chat: str = field(default_factory=lambda: secrets.token_hex(16))
    judging: str | None = None


def append_token(url: str, token: str | None) -> str:
    return f"{url}?token={quote(token, safe='')}" if token else url


def require_token(routes: Blueprint, token: str, message: str) -> None:
    """Reject requests whose query lacks `token`. No cookie is set, since judges may share the operator's browser."""

    @routes.before_request
    def validate_token() -> None:
        if not secrets.compare_digest(request.args.get("token", "").encode(), token.encode()):
            abort(403, message)


def register_security_hooks(app: Flask, allowed_hosts: Collection[str]) -> None:
    """Accept only same-origin requests whose Host is in `allowed_hosts`, localhost or an IP address."""
    allowed_names = {"localhost", *(name.lower() for name in allowed_hosts)}

    @app.before_request
    def validate_request() -> None:
        host = request.headers.get("Host", "").lower()
        if not _is_allowed_host(host, allowed_names):
            abort(403, "Host name not allowed: use the server's IP address, or run `rensou serve --allow-host NAME`.")
        if request.method not in ("GET", "HEAD") and not _is_same_origin_json(host):
            abort(403, "Only same-origin JSON requests are accepted.")

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response


def _is_allowed_host(host: str, allowed_names: Collection[str]) -> bool:
    """Accept `allowed_names` and IP literals: DNS rebinding can redirect a host name, but not an IP address."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name in allowed_names or bool(ipaddress.ip_address(name))
    except ValueError:
        return False


def _is_same_origin_json(host: str) -> bool:
    """Check Origin and Sec-Fetch-Site, which non-browser clients omit. Cross-site forms cannot send JSON."""
    origin, fetch_site = request.headers.get("Origin"), request.headers.get("Sec-Fetch-Site")
    same_origin = origin is None or origin.lower() in (f"http://{host}", f"https://{host}")
    return same_origin and fetch_site in (None, "same-origin") and request.is_json
