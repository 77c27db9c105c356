"""What the large providers document of themselves. docs/reference/live-mail.md names the pages."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Provider:
    hosts: tuple[str, ...] = ()
    authorize_url: str = ""
    token_url: str = ""
    scope: str = ""
    redirect_host: str = "127.0.0.1"
    authorize_options: dict[str, str] = field(default_factory=dict)


_GOOGLE = Provider(
    hosts=("imap.gmail.com", "smtp.gmail.com"),
    authorize_url="https://accounts.google.com/o/oauth2/v2/auth",
    token_url="https://oauth2.googleapis.com/token",
    scope="https://mail.google.com/",
    authorize_options={"access_type": "offline", "prompt": "consent"},
)
_MICROSOFT = Provider(
    hosts=("outlook.office365.com", "smtp.office365.com"),
    authorize_url="https://login.microsoftonline.com/{tenant}/oauth2/v2.0/authorize",
    token_url="https://login.microsoftonline.com/{tenant}/oauth2/v2.0/token",
    scope=(
        "https://outlook.office.com/IMAP.AccessAsUser.All https://outlook.office.com/SMTP.Send"
        " offline_access"
    ),
    redirect_host="localhost",  # the one host for which it admits any port
)


def provider_at(host: str) -> Provider | None:
    return next((provider for provider in (_GOOGLE, _MICROSOFT) if host in provider.hosts), None)
