"""An IMAP server that differs from Dovecot, as providers do."""

import socket
import threading
from contextlib import suppress


class Quirks:
    """Dovecot without TLS, behind a relay that counts its bytes and can rewrite either side."""

    def __init__(self, office, hidden=()):
        """`hidden` are the capabilities that it does not announce."""
        self.received, self.commands = 0, []
        self.on_command = self.on_answer = lambda line: line
        self._hidden, self._to = ("STARTTLS", *hidden), office.dovecot.starttls_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        url = f"imap://{office.user}@127.0.0.1:{self._listener.getsockname()[1]}"
        self.settings = office.settings | {"EMAIL_IMAP_URL": url}
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", self._to))
                for ends in ((near, far, self._command), (far, near, self._answer)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target, rewrite):
        with suppress(OSError), source, source.makefile("rb") as lines:
            for line in lines:
                target.sendall(rewrite(line))
            target.shutdown(socket.SHUT_WR)

    def _command(self, line):
        self.commands.append(line)
        return self.on_command(line)

    def _answer(self, line):
        self.received += len(line)
        for name in self._hidden if b"CAPABILITY" in line else ():
            line = line.replace(f" {name}".encode(), b"")
        return self.on_answer(line)
