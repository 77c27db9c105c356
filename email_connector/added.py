"""`--mailbox NAME`: the settings of a mailbox that `hap-gateway mailbox add` has made.

The gateway publishes them in a file. A secret is not in it: the file names the variable.
"""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from email_connector.errors import SetupError
from email_connector.settings import Settings

FIRST = "email"
HELP = "one that `hap-gateway mailbox add` made; default: the first mailbox"
_SECRETS_FILE = "mailboxes.env"


@dataclass(frozen=True)
class AddedMailbox:
    name: str
    instance: str
    port: int
    removed: bool
    settings: Mapping[str, str] = field(repr=False)
    secrets: Mapping[str, tuple[str, str | None]]
    """From a setting to its variable, and to the servers that need consent, if they do."""

    @property
    def full_name(self) -> str:
        return f"{self.name}.{self.instance}"

    def environment(self, given: Mapping[str, str], *, with_secrets: bool) -> dict[str, str]:
        """Its own settings, in place of every EMAIL_… value of the first mailbox's."""
        own = {name: value for name, value in given.items() if not name.startswith("EMAIL_")}
        own |= self.settings
        own |= {"EMAIL_MAILBOX_NAME": self.name, "EMAIL_MAILBOX_INSTANCE": self.instance}
        data_dir = _data_dir(given)
        own["HAP_DATA_DIR"] = str(data_dir / "mailboxes" / self.full_name)
        if not own.get("HAP_TRUSTED_ISSUERS", "").strip():
            own["HAP_TRUSTED_ISSUERS"] = f"@{data_dir / 'issuers.txt'}"
        if "://" not in own.get("DATABASE_URL", ""):  # a path names the first mailbox's file
            own["DATABASE_URL"] = ""
        if with_secrets:
            if self.removed:
                raise SetupError(f"{self.name} was removed. Only its records can still be read.")
            own |= self._secret_values(given, data_dir / _SECRETS_FILE)
        return own

    def _secret_values(self, given: Mapping[str, str], file: Path) -> dict[str, str]:
        saved, broken_lines = _saved(file)
        values, found = saved | {k: v for k, v in given.items() if v}, {}
        for setting, (variable, only_for) in self.secrets.items():
            consent = f"{variable}_FOR"
            needed = (variable, consent) if only_for else (variable,)
            if broken_lines and (missing := [name for name in needed if name not in values]):
                raise SetupError(
                    f"Line {broken_lines[0]} of {file} cannot be read, and no other sets "
                    f"{missing[0]}. Write it as NAME='value', with \\' for an apostrophe."
                )
            if variable not in values:
                raise SetupError(
                    f"{variable} is not set, and {self.name} takes its {setting} from there. "
                    f"Set it in {file}, or in the environment."
                )
            if only_for and values.get(consent, "").split() != only_for.split():
                raise SetupError(
                    f"The servers of {self.name}, or its variable {variable}, were chosen in the "
                    f"console. If that secret may go to them, set {consent}="
                    f"{shlex.quote(only_for)} in {file}, or in the environment."
                )
            found[setting] = values[variable]
        return found


def find(name: str | None, environment: Mapping[str, str]) -> AddedMailbox | None:
    """By its name, or by NAME.INSTANCE, which also finds a removed one. None for the first."""
    if name in (None, FIRST):
        return None
    named = environment.get("HAP_MAILBOXES_FILE", "").strip()
    file = Path(named).expanduser() if named else _data_dir(environment) / "mailboxes.json"
    published = _published(file)
    for mailbox in published:
        if name == mailbox.full_name or (name == mailbox.name and not mailbox.removed):
            return mailbox
    if earlier := [each.full_name for each in published if each.name == name]:
        way_out = " or ".join(f"--mailbox {each}" for each in earlier)
        raise SetupError(f"The mailbox {name} was removed. For its records, give {way_out}.")
    known = ", ".join([FIRST, *(each.name for each in published if not each.removed)])
    raise SetupError(
        f"There is no mailbox {name!r} in {file}. Use one of: {known}. If one is missing, set "
        "HAP_DATA_DIR as it is set for the gateway, and run `hap-gateway mailbox list`."
    )


def _data_dir(environment: Mapping[str, str]) -> Path:
    return Settings.read({"HAP_DATA_DIR": environment.get("HAP_DATA_DIR", "")}).data_dir


def _published(file: Path) -> list[AddedMailbox]:
    try:
        return [
            AddedMailbox(
                name=each["name"],
                instance=each["instance"],
                port=each["port"],
                removed=each["removed"],
                settings=each["settings"]
                | {"EMAIL_MODE": each["mode"], "EMAIL_MCP_TOKEN": each["token"]},
                secrets={k: (v["variable"], v["only_for"]) for k, v in each["secrets"].items()},
            )
            for each in json.loads(file.read_bytes())["mailboxes"]
        ]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise SetupError(f"{file} cannot be read: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        message = f"{file} is damaged. `hap-gateway mailbox list` writes it again."
        raise SetupError(message) from None


def _saved(file: Path) -> tuple[dict[str, str], list[int]]:
    """The file's values, and the numbers of the lines that cannot be read."""
    from dotenv.parser import parse_stream

    try:
        with file.open(encoding="utf-8-sig") as stream:
            entries = list(parse_stream(stream))
    except (FileNotFoundError, IsADirectoryError):
        return {}, []
    except (OSError, UnicodeError):
        message = f"{file} cannot be read. Save it as UTF-8, and let this user read it."
        raise SetupError(message) from None
    saved = {each.key: each.value for each in entries if each.key}
    broken = (each.original for each in entries if each.error)
    # The parser counts from the empty lines before an entry.
    lines = [first + text.removesuffix(text.lstrip()).count("\n") for text, first in broken]
    return {name: value for name, value in saved.items() if value}, lines
