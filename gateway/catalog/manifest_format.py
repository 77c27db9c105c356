"""The keys of a manifest file, and what each means."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PositiveFloat,
    PositiveInt,
    StrictBool,
    Tag,
)
from pydantic.alias_generators import to_camel

from gateway.catalog.documents import AnyCase, Document, Names
from gateway.errors import quote
from gateway.hap.canonical import Value
from gateway.hap.profiles import Profile

ATTACHMENTS = "attachments"
"""The argument, as HAP's profiles name it."""
_NAME_FOR_MODELS = re.compile("[A-Za-z0-9_-]{1,64}")


class HttpEndpoint(Document):
    url: str = Field(min_length=1)
    """The connector's Streamable HTTP address. ${NAME} is taken from the environment."""
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    oauth: bool = False
    """Sign in with `hap-gateway connector login`."""


class StdioEndpoint(Document):
    command: str = Field(min_length=1)
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    """All of the environment that the program gets. ${NAME} is taken from the gateway's."""


Endpoint = HttpEndpoint | StdioEndpoint
"""Where a connector is: a manifest's `mcp`. Its values still hold their `${NAME}` references."""


def _transport(value: Any) -> str:
    stdio = isinstance(value, StdioEndpoint) or (isinstance(value, dict) and "command" in value)
    return "<stdio>" if stdio else "<http>"


EitherEndpoint = Annotated[
    Annotated[HttpEndpoint, Tag("<http>")] | Annotated[StdioEndpoint, Tag("<stdio>")],
    Discriminator(_transport),
]


class _Part(Document):
    model_config = ConfigDict(alias_generator=to_camel)


class Feed(_Part):
    """How an argument feeds one field of the execution context."""

    field: str = Field(min_length=1)
    transform: (
        Annotated[Literal["length", "join", "join_domains", "join_sources"], AnyCase] | None
    ) = None
    divisor: PositiveFloat | None = Field(None, allow_inf_nan=False)


def _feeds(value: Any) -> Any:
    listed = value if isinstance(value, list | tuple) else [value]
    return [{"field": item} if isinstance(item, str) else item for item in listed]


Feeds = Annotated[
    tuple[Feed, ...],
    BeforeValidator(_feeds, json_schema_input_type=str | Feed | list[str | Feed]),
]


def _constant(value: Any) -> Any:
    if type(value) not in (str, int, float):
        raise ValueError(f"must be a string or a number, not {quote(value)}.")
    return value


Constant = Annotated[Value, BeforeValidator(_constant)]
Reasons = dict[str, Annotated[str, Field(min_length=1)]]


class ReadRule(_Part):
    """Which of the profile's bounds limit a read."""

    age_bound: str | None = None
    """The bound that holds the read window, in days. Older items are left out or refused."""
    date_path: str | None = None
    """Where an item has its ISO 8601 date, with dots between keys."""
    items_path: str | None = None
    """Where the result has its list of items, if it is neither the list nor one item."""
    count_bound: str | None = None
    """The cumulative_count bound that counts reads."""
    with_media: StrictBool = False
    """Pictures may follow the result's one item, and count as being as old as that."""
    open_argument: str | None = None
    """The argument that asks for open work. The connector is then told what to leave out."""
    wait_argument: str | None = None
    """The argument with the seconds to wait for an item. A wait in vain is not counted."""
    id_argument: str | None = None
    """The argument with the id of the message that it reads. A thread's key gets the tool, for
    the messages of its thread."""
    messages: StrictBool = False
    """Its items are messages, as `threads` describes them. A thread's key gets the tool, and of
    its result only the messages of its thread."""


Words = dict[str, dict[str, str]]


class ThreadFacts(_Part):
    """What else the thing answered tells. Each path is in its result, and may be absent there."""

    tool: str | None = None
    """The read tool that gives the thing's whole thread, as a list, for the same id."""
    refuse_if: Words = Field(default_factory=dict)
    """From a path and its value to why reply_only refuses an answer, as in "is a bounce"."""
    ask_if: Words = Field(default_factory=dict)
    """The same, for when reply_only asks a person."""
    reply_to_path: str | None = None
    """The address at which mail from one of a mandate's relays is answered."""
    others_paths: Names = ()
    """The lists of its other recipients, for reply_all."""
    verified: dict[str, str] = Field(default_factory=dict)
    """What it holds if its sender is genuine. reply_all then admits all of those."""
    written_to_path: str | None = None
    """The list of those whom we have written to in the thread. reply_all admits them anyway."""
    own_address_path: str | None = None
    """Our own address, which nothing is sent to."""
    answered_path: str | None = None
    """True if the thread has been answered since the thing came, for second_reply."""
    colleagues_path: str | None = None
    """The ids of those answers that did not go through a gateway."""
    siblings_path: str | None = None
    """The ids of the thread's other things that have no answer yet."""


class Answers(_Part):
    """How a change names the thing that it answers, for a mandate's rules."""

    argument: str
    """The argument that holds the thing's id."""
    tool: str
    """The read tool that fetches it."""
    id_argument: str = "id"
    sender_path: str
    """Where that tool's result has the sender's address, with dots between keys."""
    require: dict[str, str] = Field(default_factory=dict)
    """What the result must hold to be answerable, as in {"folder": "inbox"}."""
    effect: Annotated[Literal["reply", "forward", "file"], AnyCase] = "reply"
    """forward passes the thing on, only to also_allowed. file puts it away. For either, the
    mandate must let the agent read the thing, and a person can reopen it."""
    thread: ThreadFacts = ThreadFacts()


class Idempotency(_Part):
    """The connector runs a call once per key."""

    argument: str = "idempotency_key"
    seconds: PositiveInt = 86_400
    """How long it remembers a key."""


class ToolRule(_Part):
    category: Annotated[Literal["read", "write"], AnyCase]
    permission: Annotated[Literal["allow", "ask", "deny"], AnyCase] = "allow"
    """ask: a person decides, whatever the mandate's mode. deny: no agent gets the tool."""
    exposed_as: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]{1,64}$")
    """What agents see after the prefix, in place of the connector's own name for the tool."""
    only_under: Names = ()
    """The tool exists only under these profiles, and their later versions. Give their ids."""
    static_execution: dict[str, Constant] = Field(default_factory=dict)
    """Constants for the execution context. A write needs action_type."""
    execution_mapping: dict[str, Feeds] = Field(default_factory=dict)
    """From an argument to the fields that it feeds. Arguments that feed one field are pooled."""
    bound_field: str | None = None
    """An enum bound that must equal requiredValue."""
    required_value: str | None = None
    read: ReadRule | None = None
    read_governance: Annotated[Literal["none"], AnyCase] | None = None
    """Exempts a read from all bounds. Say why in readGovernanceReason."""
    read_governance_reason: str | None = None
    setup: StrictBool = False
    """Loads or clears test data: never guarded, and a success frees the connector's guards."""
    content_field: str | None = None
    """The argument that a version 1 text binding hashes."""
    required_args: Names = ()
    """Arguments that must be given, though the connector's schema lets them go."""
    blocked_args: Names = ()
    """Arguments that are hidden from agents, and refused."""
    answers: Answers | None = None
    idempotency: Idempotency | None = None
    pin: str | None = None
    """The hash of the tool's description and schema. If they drift, the tool is withheld."""
    accept_warnings: Reasons = Field(default_factory=dict)
    """From a warning of `hap-gateway check` to the reason why it is fine."""
    action_label: str | None = None
    hide_unless_authorized: StrictBool = False
    """Without effect: every tool is listed only to agents that may use it."""

    @property
    def is_change(self) -> bool:
        return self.category == "write"

    @property
    def attaches(self) -> bool:
        """Whether its `attachments` name documents, which the gateway fetches."""
        feeds = self.execution_mapping.get(ATTACHMENTS, ())
        return any(feed.transform == "join_sources" for feed in feeds)

    @property
    def effect(self) -> str | None:
        """What it does with the thing that it names: reply, forward or file."""
        return self.answers.effect if self.answers else None

    def exists_under(self, profile: Profile) -> bool:
        return not self.only_under or any(map(profile.is_at_least, self.only_under))

    @property
    def action_type(self) -> str:
        return str(self.static_execution.get("action_type", ""))

    @property
    def is_setup(self) -> bool:
        return self.is_change and (self.setup or self.action_type == "setup")


class Threads(_Part):
    """How the connector's messages form threads, for wake-ups and their keys."""

    tool: str
    """The read tool that gives one message. It needs `read.idArgument`."""
    id_path: str = "id"
    """Where a message has its id, with dots between keys."""
    thread_path: str | None = None
    """Where it has its thread's id. A message without one is a thread of its own."""
    parent_key: str | None = None
    """The key with the id of the message that it answers, which a forged header can make another
    thread's. A thread's key is shown it only beside that message."""


class Details(_Part):
    """Whose details the connector's reads give, for the rule other_customers."""

    except_tools: Names = ()
    """The read tools that give nobody's details, such as a search of help articles. Every text
    in the results of the others is remembered."""
    owner_paths: Names = ()
    """Where an item has the address of the person whose it is. The first that is there counts.
    An item with none is that of the message in its tool's `read.idArgument`, or else no one's."""
    reader_paths: Names = ()
    """The addresses, or lists of them, of others who have it too, such as those in Cc."""
    ours_if: dict[str, StrictBool | str] = Field(default_factory=dict)
    """What an item holds if the company wrote it, as in {"folder": "sent"}."""
    recipient_paths: Names = ()
    """Whom such an item went to. It is theirs."""
    skip_paths: Names = ()
    """What is nobody's detail, such as the connector's own ids."""
    recipient_arguments: Names = ()
    """For changes that write to no address: the arguments with the address of whom they are for."""


class DocumentKind(_Part):
    """How the gateway fetches a document that an agent names as an attachment."""

    description: str = ""
    """What agents are told of it. Say what its id is."""
    tool: str = Field(min_length=1)
    """The connector's tool that gives it. It is called with no ticket, so it must change nothing.
    Agents get that tool only if `tools` lists it too."""
    id_argument: str = "id"
    arguments: dict[str, Constant] = Field(default_factory=dict)
    """Further arguments, which are the same each time."""
    filename_path: str = "filename"
    """Where the result has the file's name, with dots between keys."""
    content_type_path: str = "contentType"
    content_path: str = "contentBase64"
    """Where it has the bytes, in base64, unless they come as an embedded resource's blob."""
    text_path: str | None = None
    """Where it has the document's words, for other_customers. A text file needs none."""
    owner_paths: Names = ()
    """The addresses, or lists of them, of those whose it is. To anyone else it goes only after a
    person's yes."""
    for_anyone: StrictBool = False
    """It belongs to no one, as a manual does. Set this or ownerPaths."""
    list_tool: str | None = None
    """With forAnyone: the read tool that lists them, which a thread's key then gets."""
    message_path: str | None = None
    """For a file that is part of a message: where the result has that message, as `threads`
    describes one. It can then be attached only to an answer in the same thread."""
    answers_argument: str | None = None
    """With messagePath: the argument in which the tool gets the id of what is answered."""


class Manifest(_Part):
    model_config = ConfigDict(title="hap-gateway manifest")

    schema_url: str | None = Field(None, alias="$schema")
    manifest_version: Literal["1"] = "1"
    id: str = Field(pattern=r"^[A-Za-z0-9_-]{1,48}$")
    name: str | None = None
    version: str | None = None
    description: str | None = None
    address: str | None = None
    """How people know the connector, such as by a mailbox's address."""
    instance: str = ""
    """Tells it from an earlier connector of this id. A mandate holds only for the one it signed."""
    profile: str
    """A profile's id, or a bare name such as email for any profile of that name."""
    mcp: EitherEndpoint
    prefix: str | None = Field(None, pattern=r"^[A-Za-z0-9_.-]*$")
    """What agents see before each tool's name. The default is the id and two underscores."""
    errors_mean_not_run: StrictBool = False
    """The connector never gives an error after it has acted, so such a change may be made again."""
    tools: dict[str, ToolRule]
    """By the connector's own names. A tool that is not listed does not exist."""
    threads: Threads | None = None
    details: Details | None = None
    documents: dict[str, DocumentKind] = Field(default_factory=dict)
    """By their kind, the documents that can be attached from this connector."""
    accept_warnings: Reasons = Field(default_factory=dict)
    """From a warning of `hap-gateway check` to the reason why it is fine."""

    def under(self, profile: Profile) -> "Manifest":
        """With only the tools that exist under the profile."""
        tools = {name: rule for name, rule in self.tools.items() if rule.exists_under(profile)}
        return self if len(tools) == len(self.tools) else self.model_copy(update={"tools": tools})

    @property
    def lister(self) -> str | None:
        """The tool that lists the open messages. Without one there are no wake-ups."""
        listing = (
            name
            for name, rule in self.tools.items()
            if rule.read and rule.read.open_argument and rule.read.messages
            if rule.permission != "deny"
        )
        return next(listing, None) if self.threads else None

    @property
    def document_kinds(self) -> dict[str, DocumentKind]:
        """Without `threads`, nothing tells which thread a part of a message is in."""
        kinds = self.documents.items()
        return {name: kind for name, kind in kinds if self.threads or not kind.message_path}

    @property
    def hides_whose_it_reads(self) -> bool:
        """Whether it has reads, and does not say whose details they give."""
        rules = self.tools.values()
        return not self.details and any(not r.is_change and r.permission != "deny" for r in rules)

    def exposed(self, tool: str) -> str:
        """The name under which agents see one of the connector's tools."""
        name = rule.exposed_as if (rule := self.tools.get(tool)) else None
        return self.action(name or tool)

    def action(self, tool: str) -> str:
        """The name under which tickets sign a tool. `exposedAs` does not change it.

        The connector checks it against the tool's own name, and audits read it years later.
        """
        return (f"{self.id}__" if self.prefix is None else self.prefix) + tool

    def names_of(self, tool: str) -> set[str]:
        """The names that no other connector's tool may have. Only a change gets a ticket."""
        return {self.exposed(tool), *([self.action(tool)] if self.tools[tool].is_change else [])}

    def name_problem(self, tool: str) -> str | None:
        """Over one such name, a model's API refuses the whole request, with every other tool."""
        if _NAME_FOR_MODELS.fullmatch(name := self.exposed(tool)):
            return None
        return (
            f"Agents see it as {quote(name, 140)}, but models' APIs take only up to 64 letters, "
            "digits, _ and -, and would refuse every request. Give the tool another name with "
            "exposedAs, or change the manifest's prefix."
        )
