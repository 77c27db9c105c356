"""A mail server's failures, in words that say what to mend."""

import socket
import ssl

from email_connector.errors import TryLater

_LONGEST_QUOTE = 300


class ServerFailure(TryLater):
    """A server could not be used. Nothing was sent."""


class SignInRefused(ServerFailure):
    pass


def unreachable(setting: str, error: Exception) -> ServerFailure:
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = (
            f"has a certificate that is not trusted ({error.verify_message}). Check the host's "
            "name, or set EMAIL_CA_FILE for a private authority"
        )
    elif isinstance(error, ssl.SSLError) and error.reason == "WRONG_VERSION_NUMBER":
        cause = "does not start with TLS on that port. Drop the scheme's last s to use STARTTLS"
    elif isinstance(error, socket.gaierror):
        cause = "has a name that cannot be found. Check its spelling"
    elif isinstance(error, TimeoutError) or isinstance(error.__context__, TimeoutError):
        cause = "did not answer in time. Check that the scheme fits the port, or try later"
    elif isinstance(error, ConnectionRefusedError):
        cause = "refused the connection. Check the host and port, or try later"
    else:
        cause = f"failed ({quoted(str(error)) or type(error).__name__}). Try later"
    return ServerFailure(f"The server in {setting} {cause}.")


def without_tls(setting: str) -> ServerFailure:
    return ServerFailure(
        f"The server in {setting} offers no STARTTLS, so it was not signed in to. "
        "Use its TLS port, with imaps:// or smtps://."
    )


def quoted(words: str | bytes) -> str:
    """A server's words, fit for a terminal."""
    text = words.decode(errors="replace") if isinstance(words, bytes) else words
    printable = "".join(char if char.isprintable() else " " for char in text[:_LONGEST_QUOTE])
    return " ".join(printable.split())
