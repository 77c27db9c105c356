"""A running gateway, and files that change beneath it."""

from tests.catalog.documents import GONE, changed, saved, shipped
from tests.processes import eventually


def logged(stack, text):
    return eventually(lambda: text in stack.gateway.stderr + stack.gateway.stdout)


def test_a_saved_file_comes_into_force_and_a_broken_one_does_not(stack):
    agent, path = stack.agent(), stack.profiles / "email.manifest.json"
    saved(path, changed(shipped("email.manifest.json"), "tools.list_messages", GONE))
    eventually(lambda: "list_messages" not in agent.tools())

    path.write_text(path.read_text()[:200])
    logged(stack, "Kept the last good profiles and manifests")
    assert "list_messages" not in agent.tools() and agent.send().status == "ok"

    path.unlink()
    eventually(lambda: "list_messages" in agent.tools())


def test_a_signed_profile_never_changes_beneath_its_mandate(stack):
    agent, path = stack.agent(bounds={"send_daily_max": 1}), stack.profiles / "a.profile.json"
    uncounted = "boundsSchema.fields.send_daily_max.appliesTo"
    edited = changed(shipped("email.profile.json"), uncounted, [])
    saved(path, edited)

    logged(stack, "a.profile.json was edited after a mandate was signed")
    assert [agent.send().status, agent.send().status] == ["ok", "refused"]
    draft = saved(stack.folder / "m.json", shipped("example.mandate.json") | {"agents": agent.name})
    assert "Raise the version" in stack.run("mandate", "apply", draft, "--as", agent.owner).stderr

    saved(path, edited | {"id": "hap-gateway/email@0.8"})
    saved(draft, shipped("example.mandate.json") | {"agents": agent.name, "profile": "email@0.8"})
    applied = stack.run("mandate", "apply", draft, "--as", agent.owner, "--yes")
    assert applied.returncode == 0 and "counts start again at 0" in applied.stdout
