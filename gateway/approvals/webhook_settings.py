"""Checking the approval webhook's settings, without loading its HTTP client."""

from urllib.parse import urlsplit

from gateway.errors import Code, Refusal
from gateway.settings import Settings


def require_usable(settings: Settings) -> None:
    """Before a server starts."""
    if settings.approval_url is None:
        return
    secret = settings.approval_secret.get_secret_value().strip() if settings.approval_secret else ""
    if not secret:
        message = "APPROVAL_URL is set, but APPROVAL_SECRET is not. Set it to the service's secret."
    elif not (secret.isascii() and secret.isprintable()):
        message = "APPROVAL_SECRET goes into an HTTP header. Use only printable ASCII characters."
    elif urlsplit(settings.approval_url).username is not None:
        message = "APPROVAL_URL holds a user name, which would replace APPROVAL_SECRET. Remove it."
    else:
        return
    raise Refusal(Code.INVALID_INPUT, message)
