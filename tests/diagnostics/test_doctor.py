import json


def findings(ran):
    return {each["subject"]: each for each in json.loads(ran.stdout) if each["status"] != "ok"}


def test_a_sound_installation_has_no_finding(stack):
    stack.agent()
    ran = stack.run("doctor", "--json")
    assert (ran.returncode, findings(ran)) == (0, {})


def test_each_fault_comes_with_the_way_to_mend_it(new_stack):
    stack = new_stack(HAP_PUBLIC_URL="http://gw.example.com")
    stack.agent(ttl="10m")
    (stack.settings.data_dir / "data.key").chmod(0o644)
    ran = stack.run("doctor", "--json")
    found = findings(ran)
    assert ran.returncode == 1
    assert "TLS proxy" in found["settings"]["message"]
    assert "chmod 600" in found["keys"]["message"]
    assert "about to expire" in found["mandate support"]["message"]
    assert "hap-gateway up" in found["connector email"]["message"]


def test_a_lost_data_key_is_named_and_never_replaced(new_stack):
    stack = new_stack()
    key = stack.settings.data_dir / "data.key"
    key.unlink()
    assert "data.key" in findings(stack.run("doctor", "--json"))["database"]["message"]
    assert not key.exists()


def test_what_serve_would_refuse_and_mandates_that_no_one_can_use_are_found(new_stack):
    stack = new_stack(APPROVAL_URL="http://ana:word@127.0.0.1/", APPROVAL_SECRET="secret")
    stack.json("agent", "revoke", stack.agent(owner="olga").name)
    stack.user("cap")
    capped = {"above_cap_caps": {"recipient_max": 1}, "above_cap_approvers": ["cap"]}
    holder = [stack.add_agent().name]
    stack.give("olga", holder, name="capped", commitment_mode="review_above_cap", **capped)
    stack.json("user", "remove", "cap")
    found = findings(stack.run("doctor", "--json"))
    assert "APPROVAL_URL holds a user name" in found["settings"]["message"]
    assert "revoked agent" in found["mandate support"]["message"]
    assert "above_cap_approvers" in found["mandate capped"]["message"]
