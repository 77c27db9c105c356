"""The commands of the two guides, as a reader would type them."""

import re
import shlex
import shutil
import subprocess

from tests.conftest import ROOT
from tests.connectors.conftest import EXAMPLES, in_a_browser


def follow(stack, *pages):
    """Runs the pages' commands, and gives what each of the gateway's printed."""
    (stack.folder / "examples").symlink_to(EXAMPLES)
    (stack.folder / "rules").mkdir(exist_ok=True)
    stack.user("admin")
    del stack.env["HAP_PROFILES_DIR"]
    text = "".join((ROOT / "docs" / page).read_text() for page in pages)
    blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    printed = {}
    for line in "".join(blocks).replace("\\\n", "").splitlines():
        program, *words = shlex.split(line.replace("$PWD", str(stack.folder)))
        if program == "export":
            stack.env |= dict(word.split("=", 1) for word in words)
        elif program == "hap-gateway":
            ran = in_a_browser(stack, *words[1:]) if "login" in words else stack.run(*words)
            assert ran.returncode == 0, (line, ran)
            printed[" ".join(words[:2])] = ran.stdout
        else:
            subprocess.run([program, *words], cwd=stack.folder, check=True)
    return printed


def test_the_guide_to_connectors_ends_with_the_crm_up(node_stack, customers_profile):
    (node_stack.folder / "rules").mkdir()
    shutil.copy(customers_profile, node_stack.folder / "rules/customers.profile.json")
    printed = follow(node_stack, "guides/connectors.md", "reference/connectors.md")
    assert printed["check rules/crm.manifest.json"].strip() == "No problems in 1 manifest."
    assert re.search(r"^crm +up +- +13 +0$", printed["connector list"], re.MULTILINE)


def test_the_guide_to_hosted_email_ends_with_a_mail_that_needs_a_yes(new_stack, hosted):
    printed = follow(new_stack(HOSTED_EMAIL_URL=hosted.url), "guides/hosted-email.md")
    assert "review" in printed["explain --agent"].lower()
