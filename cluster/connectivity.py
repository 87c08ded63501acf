"""Fast detection of an unreachable cluster. Ray itself retries for minutes."""

import socket
from urllib.parse import urlsplit

from cluster.errors import ClusterError

TIMEOUT_SECONDS = 3
TOKEN_HINT = "Set RAY_AUTH_TOKEN to the cluster's token, or put it in ~/.ray/auth_token."


def require_listening(address: str) -> str:
    """Raise unless `address` accepts a TCP connection. Return the connection's local host."""
    try:
        url_parts = urlsplit(address if "://" in address else f"//{address}")
        port = url_parts.port or {"http": 80, "https": 443}.get(url_parts.scheme)
        if not url_parts.hostname or not port:
            raise ValueError("address is not of the form HOST:PORT")
        with socket.create_connection((url_parts.hostname, port), TIMEOUT_SECONDS) as connection:
            return connection.getsockname()[0]
    except (OSError, ValueError) as error:
        raise ClusterError(f"Cannot reach Ray at {address}: {error}.") from None
