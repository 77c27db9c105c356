"""The mandate file as a person writes it: its keys, and how each is read."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, StrictBool

from gateway.catalog.documents import AnyCase, Document, Names
from gateway.errors import quote
from gateway.hap.mandates import Mode
from gateway.mandates.addresses import read_address, read_allowed_domain
from gateway.mandates.characters import folded, hidden_in

ALL_APPROVERS = "all_above_cap_approvers"
"""Its hash is in a signed mandate exactly if every cap approver must say yes."""

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_DURATION = re.compile(
    r"([0-9]{1,12}(?:\.[0-9]{1,6})?) ?([smhd]?|(?:sec|second|min|minute|hour|day)s?)"
)
_TEN_YEARS = 3650 * 86_400


def _destinations(items: tuple[str, ...]) -> tuple[str, ...]:
    def read(item: str) -> str:
        try:
            return read_address(item).bare if "@" in item[1:] else read_allowed_domain(item)
        except ValueError as error:
            raise ValueError(f"{quote(item)} is no address or domain: {error}.") from None

    return tuple(dict.fromkeys(map(read, items)))


def _phrases(items: tuple[str, ...]) -> tuple[str, ...]:
    if not all(0 < len(folded(item)) <= 200 for item in items):
        raise ValueError("each phrase needs 1 to 200 visible characters.")
    return items


def _own_details(items: tuple[str, ...]) -> tuple[str, ...]:
    if not all(0 < len(folded(item)) <= 2000 for item in items):
        raise ValueError("each needs 1 to 2,000 visible characters.")
    return items


def _whole_number(value: Any) -> Any:
    is_digits = isinstance(value, str) and re.fullmatch(r"[0-9]{1,15}", value.strip())
    return int(value) if is_digits or (isinstance(value, float) and value.is_integer()) else value


class Rules(Document):
    # policy/rules.py enforces these.
    reply_only: StrictBool = False
    """Every recipient must be the sender of the message answered, or be in also_allowed."""
    also_allowed: Annotated[Names, AfterValidator(_destinations)] = ()
    """Addresses and domains that reply_only admits as well. A hand-over goes only to these."""
    relays: Annotated[Names, AfterValidator(_destinations)] = ()
    """Addresses and domains of forms, groups and marketplaces. Their mail is answered at its
    Reply-To, and never at its From."""
    reply_all: StrictBool = False
    """reply_only also admits those whom the sender put in To and Cc, if the sender is verified or
    we have written to them in the thread."""
    replies_per_sender_daily: (
        Annotated[int, BeforeValidator(_whole_number), Field(ge=1, le=10**6, strict=True)] | None
    ) = None
    """A person is asked about one more mail to the same address in 24 hours."""
    second_reply: Annotated[Literal["allow", "ask", "refuse"], AnyCase] = "allow"
    """What happens when an agent or a colleague has answered the thread since the message came."""
    ask_if: Annotated[Names, AfterValidator(_phrases)] = Field((), max_length=1000)
    """Words or phrases that send a call to a person."""
    other_customers: Annotated[Literal["allow", "ask", "refuse"], AnyCase] = "allow"
    """What happens to a change that holds a detail which the agent has read of someone else."""
    own_details: Annotated[Names, AfterValidator(_own_details)] = Field((), max_length=1000)
    """The company's own numbers, addresses, domains and passages, which other_customers lets go."""
    one_thread: StrictBool = False
    """The agents work only with the key that a wake-up brings, whatever other mandates say."""
    thread_key_connectors: Names = ()
    """The other connectors that a wake-up's key may use, whole, as far as a mandate covers them."""


def seconds(value: Any) -> int:
    """A duration: seconds, or a number with m, h or d."""
    found = _DURATION.fullmatch(str(value).strip().lower())
    total = round(float(found[1]) * _UNITS[found[2][:1]]) if found else 0
    if not 1 <= total <= _TEN_YEARS:
        raise ValueError(
            f"{quote(value)} is no duration between a second and ten years. Give seconds, or a "
            "number with m, h or d, as in 30d."
        )
    return total


def _one_line(text: str) -> str:
    if hidden := hidden_in(text) | (set(text) & {"\n"}):
        raise ValueError(
            f"holds U+{ord(min(hidden)):04X}, a line break or an invisible character, as some "
            "emoji do. Remove it."
        )
    return text


Duration = Annotated[int, BeforeValidator(seconds, json_schema_input_type=int | str)]


class MandateFile(Document):
    model_config = ConfigDict(title="hap-gateway mandate")

    schema_url: str | None = Field(None, alias="$schema")
    name: Annotated[str, AfterValidator(_one_line)] = Field(min_length=1, max_length=100)
    """Applying the same name again replaces your mandate of that name."""
    agents: Names = Field(min_length=1)
    connectors: Annotated[Names, Field(min_length=1)] | None = None
    """The ids of those that it covers. Left out, it covers those that its profile has at signing.
    It never covers one that is added later."""
    team: str | None = Field(None, min_length=1)
    """Whoever is a member of this team decides on proposals. The team's mandates share counts."""
    profile: str
    """A profile's id, or an ending that only one id has."""
    intent: str = Field(min_length=1, max_length=20_000)
    """What the agents are for, in your words. They and the approvers read it."""
    commitment_mode: Annotated[Mode, AnyCase]
    ttl: Duration | None = None
    """How long it lasts: seconds, or a number with m, h or d. The profile has a default."""
    bounds: dict[str, Any]
    """An optional bound that is left out is no limit."""
    scope: dict[str, Any] = Field(default_factory=dict)
    """Each value is a list, or a string with commas."""
    unrestricted_scope: StrictBool = False
    """Says that leaving the scope out is meant: the agents may reach anyone."""
    rules: Rules = Rules()
    approvers: Names = ()
    """Users who decide on proposals, besides the owner."""
    approval_timeout: Duration = 72 * 3600
    """How long a proposal waits for a person."""
    above_cap_caps: dict[str, Any] = Field(default_factory=dict)
    """With review_above_cap: from a bound to the value above which a person is asked."""
    above_cap_approvers: Names = ()
    """With review_above_cap: the users who decide above a cap."""
    above_cap_approvals: Annotated[Literal["any", "all"], AnyCase] = "any"
    """Whether the yes of one of above_cap_approvers is enough, or each of them must give theirs."""
    disclose_fields: Names | None = None
    """Narrows the profile's list of context fields that may be shown publicly."""

    def gate_contents(self) -> dict[str, Any]:
        """What the mandate signs in `gate_content_hashes`. What has its default is left out."""
        contents: dict[str, Any] = {"intent": self.intent}
        if rules := self.rules.model_dump(mode="json", exclude_defaults=True):
            contents["rules"] = rules
        if self.above_cap_approvals == "all":
            contents[ALL_APPROVERS] = True
        return contents
