"""Taking a port, with a clear word when that fails."""

import errno
import socket

from gateway.errors import Code, Refusal


def listen(host: str, port: int, option: str = "--port") -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            option = "--host"
        cause = (error.strerror or "it failed").partition(" (")[0]
        message = f"Cannot listen on {host} port {port}: {cause}. Choose another with {option}."
        raise Refusal(Code.INVALID_INPUT, message, option) from None
