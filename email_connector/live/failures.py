"""A mail server's failures, in words that say what to mend."""

import re
import socket
import ssl

from email_connector.errors import TryLater

_LONGEST_QUOTE = 300
_THROTTLED = re.compile(r"throttled|overquota|bandwidth|too many", re.IGNORECASE)


class ServerFailure(TryLater):
    """A server could not be used. Nothing was sent."""


class SignInRefused(ServerFailure):
    pass


def asks_for_rest(failure: ServerFailure) -> bool:
    """A provider that has throttled a mailbox suspends it for longer if the client goes on."""
    return bool(_THROTTLED.search(str(failure)))


def unreachable(setting: str, error: Exception) -> ServerFailure:
    if "authenticated but not connected" in str(error):  # Microsoft's words
        return SignInRefused(
            f"The server in {setting} took the sign-in, and gives no access to that mailbox. Give "
            "the person who signed in Full Access to it, and have IMAP enabled for it."
        )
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
