"""Deciding from a terminal, against a running gateway."""

import json
import os
import pty
import re
import select
import shlex
import signal
import subprocess
from contextlib import closing

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.approvals.views import view_call
from gateway.cli.editing import as_text, from_text
from gateway.mandates.characters import hidden_in
from gateway.store.calls.call import State
from gateway.store.calls.records import open_calls
from tests.approvals.desk import refusal
from tests.approvals.servers import Mailbox
from tests.conftest import ROOT
from tests.forks import python
from tests.processes import eventually
from tests.stack import Stack, mail


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with closing(Stack(tmp_path_factory.mktemp("commands"))) as running:
        yield running.start()


@pytest.fixture
def agent(stack):
    return stack.agent(commitment_mode="review")


def propose(agent, **arguments):
    return agent.send(**arguments).json["proposal_id"]


def state(stack, id):
    with stack.database.view() as tx:
        return view_call(tx, id).call.state


def test_every_argument_is_shown_in_full_and_nothing_hides(stack, agent):
    body = "Hi\x1b[2J\u202e\rthere\nTicket  none" + "x" * 5000
    id = propose(agent, body=body, request_review="Unsure\x07")
    shown = stack.run("approvals", "show", id).stdout

    assert not hidden_in(shown)
    assert "Hi⟨U+001B⟩[2J⟨U+202E⟩⟨U+000D⟩there" in shown and "Unsure⟨U+0007⟩" in shown
    assert "| Ticket  none" + "x" * 5000 in shown
    listed = {each["proposal_id"]: each for each in stack.json("approvals", "list")}
    assert listed[id]["arguments"]["body"] == body


def test_approve_takes_only_yes(stack, agent):
    command = "approvals", "approve", (id := propose(agent)), "--as", agent.owner
    for typed in ("", "y\n", "yes please\n"):
        assert stack.run(*command, input=typed).returncode == 1
    assert state(stack, id) == "pending"

    assert stack.run(*command, input=" YES \r\n").returncode == 0
    assert agent.check(id).status == "ok"
    again = stack.run(*command, input="yes\n")
    assert "decided already" in again.stderr and "Type yes" not in again.stderr


def test_an_edit_in_the_terminal_is_shown_as_it_will_be_forwarded(stack, agent):
    proposal = propose(agent)
    edit = ("--set", "cc=bo@example.com", "--set", "toolCallId=q", "--yes")
    shown = stack.run("approvals", "approve", proposal, "--as", agent.owner, *edit).stdout
    edited = shown.partition("As edited")[2]
    assert 'cc       ["bo@example.com"]' in edited and "toolCallId" not in edited


def test_watch_puts_before_a_person_what_is_theirs_and_takes_only_yes(stack, agent):
    others = propose(stack.agent(commitment_mode="review"))
    ids = [propose(agent) for _ in range(6)]
    typed = "y\nYes\nno, too curt\n\nyes!\n"
    ran = stack.run("approvals", "watch", "--as", agent.owner, input=typed)

    assert (ran.returncode, re.findall(r"^Proposal +(\S+)", ran.stdout, re.MULTILINE)) == (0, ids)
    assert agent.check(ids[1]).status == "ok"
    assert agent.check(ids[2]).json["message"].endswith("Their reason: too curt")
    assert {state(stack, id) for id in (others, ids[0], *ids[3:])} == {"pending"}


def test_in_a_terminal_a_yes_counts_only_for_the_proposal_on_the_screen(stack, agent):
    keyboard, terminal = pty.openpty()
    command = [python(), "-m", "gateway", "approvals", "watch", "--as", agent.owner]
    watch = subprocess.Popen(command, env=stack.env, stdin=terminal, stdout=terminal)
    screen = bytearray()

    def wait_for(text):
        while text.encode() not in screen:
            assert select.select([keyboard], [], [], 60)[0], screen
            screen.extend(os.read(keyboard, 4096))
        del screen[: screen.index(text.encode()) + len(text)]

    try:
        wait_for("Waiting for proposals.")
        os.write(keyboard, b"yes\n")
        first, second = propose(agent), propose(agent)
        wait_for("Type yes")
        stack.json("approvals", "reject", first, "--as", agent.owner)
        wait_for("no longer waits")
        os.write(keyboard, b"yes\n")
        wait_for("decided already")
        wait_for("Type yes")
        assert state(stack, second) == "pending"
        os.write(keyboard, b"yes\n")
        assert agent.check(second).status == "ok"
        wait_for("Waiting for proposals.")
        watch.send_signal(signal.SIGINT)
        assert watch.wait(30) == 0
    finally:
        watch.kill()
        os.close(keyboard)
        os.close(terminal)


def test_nothing_typed_in_the_editor_is_lost_on_an_error(stack, agent):
    id = propose(agent, body="Hello,\n\nTake 50% off.")

    def edit(editor, typed="yes\n"):
        command = "approvals", "approve", id, "--as", agent.owner, "--edit"
        return stack.run(*command, env={"EDITOR": editor}, input=typed)

    for editor, typed, problem in [
        ("""sed -i -e s/50%/5%/ -e 's/com"]/org"/'""", "yes\n", "Line 3: This is not JSON"),
        ("""sed -i 's/org"/org"]/'""", "yes\n", "example.org"),
        ("sed -i s/example.org/example.com/", "no\n", "Nothing was approved."),
        ("false", "yes\n", "ended with the status 1"),
    ]:
        ran = edit(editor, typed)
        assert ran.returncode == 1 and problem in ran.stderr and "draft is kept" in ran.stderr
    [draft] = (stack.settings.data_dir / "edits").iterdir()
    assert (draft.stat().st_mode & 0o777, state(stack, id)) == (0o600, "pending")

    assert edit(r"sed -i -e '1s/^/\xef\xbb\xbf/' -e 's/$/\r/'").returncode == 0  # as Notepad saves
    assert agent.check(id).json["body"] == "Hello,\n\nTake 5% off."
    assert not draft.exists()


@given(
    st.dictionaries(
        st.sampled_from(["body", "text", "to"]) | st.text(),
        st.text() | st.text("ab\n -#:") | st.lists(st.text()) | st.integers() | st.none(),
        min_size=1,
    )
)
def test_a_draft_that_is_saved_unchanged_changes_nothing(arguments):
    text = as_text(arguments)
    assert from_text(text, 64) == arguments and not hidden_in(text)


def test_a_draft_takes_plain_text_but_refuses_what_is_unclear():
    assert from_text("subject : Re: hello\n---body---\nHi\n", 64) == {
        "subject": "Re: hello",
        "body": "Hi",
    }
    assert refusal(from_text, "a: 1\n\na: 2", 64).message.startswith("Line 3: 'a' is given twice")
    assert refusal(from_text, "Dear Ana,", 64).message.startswith("Line 1: Write NAME: VALUE")
    assert "no argument" in refusal(from_text, "", 64).message


def test_only_a_request_with_a_progress_token_is_held_for_the_decision(stack, agent):
    id = propose(agent, **(same := mail()))
    assert "proposal_id" in agent.send(**same).json
    call = {"name": "send_message", "arguments": same, "_meta": {"progressToken": "p"}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    headers = {
        "Authorization": f"Bearer {agent.key}",
        "Accept": "application/json, text/event-stream",
    }
    with httpx.stream(
        "POST", agent.url, json=body, headers=headers, timeout=60, trust_env=False
    ) as held:
        events = (json.loads(line[5:]) for line in held.iter_lines() if line.startswith("data:"))
        assert next(events)["method"] == "notifications/progress"
        stack.json("approvals", "approve", id, "--as", agent.owner, "--yes")
        *_, last = events
    assert last["result"]["_meta"]["hap"]["ticket_id"] == agent.check(id).hap["ticket_id"]


def commands_of(*guides):
    text = "".join((ROOT / "docs/guides" / guide).read_text() for guide in guides)
    lines = re.findall("^ *hap-gateway (.*)", text.replace("\\\n", ""), re.M)
    return [shlex.split(line) for line in lines]


def test_the_guides_make_a_proposal_to_practise_on_and_erase_its_customer(new_stack):
    stack = new_stack()
    stack.start_simulator()
    stack.start_gateway("--example")
    find, answer, *_ = commands_of("approvals.md")
    [message] = json.loads(stack.run(*find).stdout)
    ran = stack.run(*(word.replace("MESSAGE_ID", message["id"]) for word in answer))
    assert json.loads(ran.stderr)["status"] == "pending"

    search, erase = commands_of("erasing.md")
    assert "pending" in stack.run(*search).stdout
    assert "Erased:" in stack.run(*erase, input="yes\n").stdout
    assert "There are no such calls." in stack.run(*search).stdout


def test_the_guides_commands_decide_settle_and_reopen(new_stack):
    commands = [c for c in commands_of("approvals.md", "unsent-mail.md") if c[0] != "call"]
    with Mailbox(settles=False) as mailbox:
        stack = new_stack(EMAIL_MCP_URL=mailbox.url, EDITOR="sed -i s/order/parcel/")
        stack.start_gateway()
        agent = stack.agent(owner="admin", commitment_mode="review")
        states = []
        for command in commands:
            if "settle" in command:
                mailbox.faults = ["lose the answer" if "--sent" in command else "lose the request"]
                id = stack.agent(owner="ana").send().json["proposal_id"]
                assert [c["call_id"] for c in stack.json("calls", "list", "--unknown")] == [id]
            else:
                id = propose(agent)
            if "reopen" in command:
                stack.give("admin", [agent.name], commitment_mode="review")
            ran = stack.run(*(id if word == "ID" else word for word in command), input="yes\n")
            assert ran.returncode == 0, (command, ran.stderr)
            eventually(lambda: not on_their_way(stack))
            if "ID" in command:
                states.append(f"{command[1]} {state(stack, id)}")

    assert states == [
        "show pending",
        "approve executed",
        "approve executed",
        "approve executed",
        "reject rejected",
        "settle executed",
        "settle failed",
        "reopen pending",
    ]
    subjects = [call["arguments"]["subject"] for call in mailbox.sent]
    assert {"Your parcel", "About your order"} < set(subjects)


def on_their_way(stack):
    with stack.database.view() as tx:
        return list(open_calls(tx, [State.APPROVED, State.EXECUTING]))
