import asyncio
import os
import signal
import sys
from pathlib import Path

import pytest

from gateway.catalog.manifests import StdioEndpoint
from gateway.upstream import replies
from gateway.upstream.replies import MaybeRun
from tests.upstream.conftest import until

pytestmark = pytest.mark.anyio

CHILD = StdioEndpoint(command=sys.executable, args=(str(Path(__file__).with_name("child.py")),))
HOLDER = """
import asyncio, sys, uvloop
from gateway.catalog.manifests import StdioEndpoint
from gateway.settings import Settings
from gateway.store.database import open_database
from gateway.upstream.connectors import Connectors

async def main():
    settings = Settings(data_dir=sys.argv[1], database_url="")
    connectors = Connectors(open_database(settings), settings)
    endpoint = StdioEndpoint(command=sys.executable, args=sys.argv[2:])
    await connectors.configure({"child": endpoint}, watch=False)
    about, helper = [await connectors.call("child", tool, {}) for tool in ("about", "dig_in")]
    print(about.result["structuredContent"]["pid"], helper.result["structuredContent"], flush=True)
    await asyncio.sleep(120)

uvloop.run(main())
"""


async def value(connectors, tool="about", **arguments):
    await until(lambda: connectors.ready("child"))
    return (await connectors.call("child", tool, arguments)).result["structuredContent"]


def runs(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


async def test_a_child_gets_path_and_what_its_manifest_names(connect, database, settings):
    settings.connectors_file.write_text("CRM_TEST_KEY=for-the-child\nOTHER_KEY=not\n")
    connectors = await connect(child=CHILD.model_copy(update={"env": {"KEY": "${CRM_TEST_KEY}"}}))
    environment = dict(entry.split("=", 1) for entry in (await value(connectors))["environment"])
    assert environment.keys() == {"KEY", "PATH"}
    assert environment["KEY"] == "for-the-child"


async def test_a_child_that_is_killed_is_started_again_unasked(connect):
    connectors = await connect(child=CHILD)
    first = (await value(connectors))["pid"]
    os.kill(first, signal.SIGKILL)
    await until(lambda: not Path(f"/proc/{first}").exists())
    assert (await value(connectors))["pid"] != first


async def test_a_call_during_which_the_child_dies_may_have_run(connect):
    connectors = await connect(child=CHILD)
    first = (await value(connectors))["pid"]
    assert await connectors.call("child", "die", {}) == MaybeRun(replies.LOST)
    assert (await value(connectors))["pid"] != first


async def test_an_unanswered_call_holds_up_no_other(connect):
    connectors = await connect(child=CHILD, connector_timeout=1)
    first = await value(connectors)
    ignored = asyncio.create_task(connectors.call("child", "ignore", {}))
    answers = await asyncio.gather(*(value(connectors, size=size) for size in range(50)))
    assert [len(answer["text"]) for answer in answers] == list(range(50))
    assert await ignored == MaybeRun(replies.TIMED_OUT)
    assert (await value(connectors))["pid"] == first["pid"]


async def test_a_childs_chatter_is_passed_over_and_kept_out_of_the_log(connect, caplog):
    assert "pid" in await value(await connect(child=CHILD), "chatter")
    assert "xxx" not in caplog.text


async def test_a_long_line_arrives_and_one_past_the_limit_does_not(connect):
    connectors = await connect(child=CHILD, max_result_bytes=2_000_000)
    assert len((await value(connectors, size=1_990_000))["text"]) == 1_990_000
    too_long = await connectors.call("child", "about", {"size": 2_000_000})
    assert too_long == MaybeRun(replies.OVERSIZE)
    assert "pid" in await value(connectors)


async def test_a_child_that_cannot_start_says_why(connect):
    connectors = await connect(
        absent=StdioEndpoint(command="no-such-connector"),
        failing=StdioEndpoint(command=sys.executable, args=("-c", "exit('CRM_KEY is not set')")),
    )
    assert "cannot start no-such-connector: No such file" in connectors.listings["absent"].problem
    assert "CRM_KEY is not set" in connectors.listings["failing"].problem


async def test_closing_ends_a_child_that_ignores_sigterm_and_its_own_children(connect):
    connectors = await connect(child=CHILD)
    pids = [(await value(connectors))["pid"], await value(connectors, "dig_in")]
    assert all(map(runs, pids))
    await connectors.close()
    await until(lambda: not any(map(runs, pids)))


async def test_neither_outlives_a_gateway_that_is_killed(tmp_path):
    holder = await asyncio.create_subprocess_exec(
        sys.executable, "-c", HOLDER, tmp_path, *CHILD.args, stdout=asyncio.subprocess.PIPE
    )
    pids = [int(pid) for pid in (await holder.stdout.readline()).split()]
    assert [runs(pid) for pid in pids] == [True, True]
    holder.kill()
    await holder.wait()
    await until(lambda: not any(map(runs, pids)))


async def test_restarts_leave_no_files_open(connect):
    connectors = await connect(child=CHILD)

    def open_pipes():
        return sum(path.is_fifo() for path in Path("/proc/self/fd").iterdir())

    await value(connectors)
    before = open_pipes()
    for _ in range(3):
        await connectors.call("child", "die", {})
        await value(connectors)
    await until(lambda: open_pipes() <= before)
