"""A manifest's endpoint with its `${NAME}`s filled in."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from yarl import URL

from gateway.catalog.manifests import Endpoint, HttpEndpoint
from gateway.upstream.replies import UNREACHABLE, NoAnswer, NotRun

_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_SHORTEST_SECRET = 6
_LONGEST_PROBLEM = 500


@dataclass(frozen=True, repr=False)
class Address:
    endpoint: Endpoint
    variables: Mapping[str, str]

    @property
    def digest(self) -> str:
        """Names where calls go. Credentials are left out: changing one moves nothing."""
        endpoint = self.endpoint
        place = (
            endpoint.url
            if isinstance(endpoint, HttpEndpoint)
            else [endpoint.command, *endpoint.args]
        )
        return hashlib.sha256(json.dumps(place).encode()).hexdigest()

    def redacted(self, text: str) -> str:
        """`text` without the values that came from the environment."""
        for name, value in sorted(self.variables.items(), key=lambda item: -len(item[1])):
            if len(value) >= _SHORTEST_SECRET:
                text = text.replace(value, f"${{{name}}}")
        return text


def one_line(text: str) -> str:
    """A connector's words, made fit for a log or a terminal."""
    printable = "".join(c if c.isprintable() else " " for c in text[: 4 * _LONGEST_PROBLEM])
    return " ".join(printable.split())[:_LONGEST_PROBLEM]


def resolve(endpoint: Endpoint, environment: Mapping[str, str]) -> Address:
    variables: dict[str, str] = {}

    def value_of(match: re.Match[str]) -> str:
        name = match[1]
        if name not in environment:
            raise _unusable(f"{name} is not set in the gateway's environment")
        variables[name] = environment[name]
        return environment[name]

    def filled(text: str) -> str:
        return _VARIABLE.sub(value_of, text)

    changes: dict[str, object]
    if isinstance(endpoint, HttpEndpoint):
        url = filled(endpoint.url).strip()
        headers = {name: filled(value).strip() for name, value in endpoint.headers.items()}
        if not _is_web_url(url):
            raise _unusable(f"{endpoint.url} is not an http:// or https:// URL")
        for name, value in headers.items():
            if _CONTROL.search(name + value):
                raise _unusable(f"the header {name} holds a control character")
        changes = {"url": url, "headers": headers}
    else:
        changes = {
            "command": filled(endpoint.command),
            "args": tuple(filled(argument) for argument in endpoint.args),
            "env": {name: filled(value) for name, value in endpoint.env.items()},
        }
    return Address(endpoint.model_copy(update=changes), variables)


def _is_web_url(text: str) -> bool:
    try:
        url = URL(text)
        return url.scheme in ("http", "https") and bool(url.host)
    except ValueError:
        return False


def _unusable(problem: str) -> NoAnswer:
    return NoAnswer(NotRun(UNREACHABLE, detail=problem))
