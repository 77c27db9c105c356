"""Links, sessions, roles and the CSRF check."""

import re
from urllib.parse import urljoin, urlsplit

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import update

from gateway.store.tables.identity import sessions, sign_in_links
from gateway.web.console.pages import local_path
from gateway.web.console.routes import PAGES
from tests.web.console.browsers import LOOPBACK, Person, csrf_token, fields_in, sign_in_link, words

GUARDED = [page for page in PAGES if page.audience != "anyone"]


def stranger(stack, **options):
    return httpx.Client(base_url=stack.url, **LOOPBACK, **options)


def is_signed_in(client):
    return client.get("/waiting").status_code == 200


def use(client, link):
    return client.post(link, data={"csrf": csrf_token(client.get(link))})


def age(stack, table, name):
    own = table.c.user_id == stack.user(name).id
    with stack.database.write() as tx:
        tx.execute(update(table).where(own).values(expires_at=tx.now))


def test_no_page_opens_without_a_session_or_with_an_agents_key(office, admin):
    key = office.agent().key
    cookie = next(name for name in admin.cookies if name.endswith("session"))
    client = stranger(office, headers={"Authorization": f"Bearer {key}"}, cookies={cookie: key})
    for page in GUARDED:
        response = client.request(page.method, page.path.format(id="x"))
        assert response.status_code == 303 and response.headers["location"].startswith("/sign-in")
    assert not is_signed_in(client)
    assert client.get(f"/sign-in/{key}").status_code == 401


def test_a_session_is_no_key_to_the_mcp_endpoint(admin):
    secret = next(value for name, value in admin.cookies.items() if name.endswith("session"))
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    response = admin.post("/mcp", json=call, headers={"Authorization": f"Bearer {secret}"})
    assert response.status_code == 401


def test_every_post_needs_this_sessions_token_from_this_site(office, admin):
    other = Person(office, "admin")
    for page in (page for page in PAGES if page.method == "POST"):
        for form, headers in [
            ({}, {}),
            ({"csrf": other.csrf}, {}),
            ({"csrf": "é"}, {}),
            ({"csrf": admin.csrf}, {"Sec-Fetch-Site": "same-site"}),
        ]:
            response = admin.post(page.path.format(id="x"), data=form, headers=headers)
            assert response.status_code == 403 and "Nothing was changed" in response.text


def test_a_member_is_kept_out_of_agents_users_and_connectors(office):
    member = Person(office, "a member")
    kept = [page for page in PAGES if re.match("/(agents|users|connectors)", page.path)]
    for page in kept:
        response = member.request(page.method, page.path.format(id="x"), data={"csrf": member.csrf})
        assert response.status_code == 403 and "Only an admin" in response.text
    assert kept and "/agents" not in member.get("/mandates").text


@pytest.mark.parametrize("id", ["none", "%00", "%ff%fe", "ü" * 3000])
def test_an_id_of_nothing_gets_a_page_that_says_so(admin, id):
    for page in (page for page in GUARDED if "{id}" in page.path and "/account" not in page.path):
        response = admin.request(page.method, page.path.format(id=id), data={"csrf": admin.csrf})
        assert response.status_code == 404, page.path


def test_pages_forbid_remote_content_framing_and_caching(admin):
    headers = admin.get("/approvals").headers
    policy = headers["content-security-policy"]
    for rule in ("default-src 'none'", "frame-ancestors 'none'", "form-action 'self'"):
        assert rule in policy
    assert "unsafe" not in policy and headers["cache-control"] == "no-store"


def test_a_link_works_once_and_not_from_another_site(office):
    link, first, second = sign_in_link(office, "once"), stranger(office), stranger(office)
    token = csrf_token(second.get(link))
    assert stranger(office).post(link, data={"csrf": token}).status_code == 403
    cookie = next(c for c in use(first, link).headers.get_list("set-cookie") if "session" in c)
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and is_signed_in(first)
    assert "used already" in second.post(link, data={"csrf": token}).text
    assert not is_signed_in(second)


def test_links_and_sessions_expire(office):
    person, link = Person(office, "brief"), sign_in_link(office, "brief")
    age(office, sign_in_links, "brief")
    assert stranger(office).get(link).status_code == 401 and is_signed_in(person)
    age(office, sessions, "brief")
    assert "session had ended, so nothing was changed" in person.submit("/mandates/new").text


def test_signing_out_ends_the_session_and_not_only_the_cookie(office):
    person = Person(office, "leaver")
    copy = stranger(office, cookies=dict(person.cookies))
    assert is_signed_in(copy)
    person.submit("/sign-out")
    assert not is_signed_in(copy)


def test_a_user_ends_their_other_session_but_nobody_elses(office):
    phone, laptop, colleague = (Person(office, name) for name in ("two", "two", "colleague"))
    end = re.search(r'action="(/account/sessions/[^"]+)"', laptop.get("/account").text)[1]
    colleague.submit(end)
    assert is_signed_in(phone)
    laptop.submit(end)
    assert not is_signed_in(phone) and is_signed_in(laptop)


@pytest.mark.parametrize("action", ["sign-out", "remove"])
@pytest.mark.parametrize("where", ["terminal", "console"])
def test_signing_out_or_removing_a_user_ends_sessions_and_links(office, admin, action, where):
    agent = office.agent()
    person, link = Person(office, agent.owner), sign_in_link(office, agent.owner)
    if where == "terminal":
        office.json("user", action, agent.owner)
    else:
        admin.submit(f"/users/{office.user(agent.owner).id}/{action}")
    assert not is_signed_in(person) and stranger(office).get(link).status_code == 401
    assert agent.send().status == ("refused" if action == "remove" else "ok")


def test_an_admin_adds_a_user_and_makes_their_link(office, admin):
    wrong = admin.submit("/users", name="Noor", email="no address")
    assert wrong.status_code == 422 and 'value="Noor"' in wrong.text
    assert "Added Noor." in admin.submit("/users", name="Noor", email="noor@example.com").text
    shown = admin.submit(f"/users/{office.user('Noor').id}/link").text
    link, noor = re.search(r"http\S+/sign-in/\w+", shown)[0], stranger(office)
    assert link not in admin.get("/users").text
    use(noor, link)
    assert "Member · noor@example.com" in words(noor.get("/account"))
    assert admin.submit(f"/users/{office.user('admin').id}/remove").status_code == 403


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [("/activity?tool=a%26b", "/activity?tool=a%26b"), ("//a.example", "/"), ("/\\a.example", "/")],
)
def test_signing_in_leads_on_to_the_page_that_was_wanted_if_it_is_ours(office, wanted, reached):
    client = stranger(office)
    client.get("/sign-in", params={"next": wanted})
    assert use(client, sign_in_link(office, "admin")).headers["location"] == reached


@given(st.text("/\\\t\r\n :@.a%?#"))
def test_a_local_path_never_names_another_host(text):
    as_a_browser_reads_it = re.sub("[\t\r\n]", "", local_path(text)).replace("\\", "/")
    assert urlsplit(urljoin("https://ours.example", as_a_browser_reads_it)).netloc == "ours.example"


def test_failed_sign_ins_are_limited_and_cookies_are_secure_behind_https(new_stack):
    public = "https://gateway.example.com"
    stack = new_stack(HAP_FAILED_SIGN_INS_PER_MINUTE=2, HAP_PUBLIC_URL=public)
    stack.start_gateway()
    client = stranger(stack)
    answers = [client.get("/sign-in/wrong") for _ in range(3)]
    assert [each.status_code for each in answers] == [401, 401, 429]
    assert 0 < int(answers[-1].headers["retry-after"]) <= 30
    stack.user("admin")
    link = stack.json("user", "link", "admin")["url"]
    good = client.get(link.removeprefix(public))
    assert good.status_code == 200
    assert re.match("__Host-.*; Secure", good.headers["set-cookie"])


@pytest.mark.parametrize("got_the_first_answer", [False, True])
def test_a_second_press_of_the_button_signs_in_too(office, got_the_first_answer):
    name, client = f"hasty {got_the_first_answer}", stranger(office)
    link = sign_in_link(office, name)
    form = {"csrf": csrf_token(client.get(link))}
    (client if got_the_first_answer else stranger(office, cookies=dict(client.cookies))).post(
        link, data=form
    )
    assert client.post(link, data=form).status_code == 303
    assert words(client.get("/account")).count("A link") == 1
    client.post("/sign-out", data={"csrf": csrf_token(client.get("/account"))})
    assert client.post(link, data=form).status_code == 401


def test_each_device_is_named_and_can_stay_signed_in_for_30_days(office):
    phone, laptop = Person(office, "traveller"), Person(office, "traveller")
    phone.headers["User-Agent"] = (
        "Mozilla/5.0 (iPhone; CPU iPhone OS 18_5 like Mac OS X) Safari/604.1"
    )
    landed = phone.sign_in(stay="on")
    assert "Max-Age=2592000" in landed.history[0].headers["set-cookie"]
    shown = words(laptop.get("/account"))
    assert re.search(
        "Safari on an iPhone .* A link in 30 days End .* in 12 hours This browser", shown
    )
    assert "in 12 hours" not in words(laptop.submit("/account/stay"))


def test_an_old_page_of_a_user_neither_undoes_a_demotion_nor_ends_what_it_did_not_list(
    office, admin
):
    at = f"/users/{office.user('demoted').id}"
    office.json("user", "edit", "demoted", "--admin")
    old = fields_in(admin.get(at), at) | {"email": "new@example.com"}
    office.json("user", "edit", "demoted", "--member")
    refused = admin.submit(at, old)
    again = fields_in(refused, at)
    assert "has changed since" in words(refused) and not office.user("demoted").admin
    assert (again["email"], again["role"]) == (["new@example.com"], ["member"])
    assert "Saved demoted." in words(admin.submit(at, again))

    old = fields_in(admin.get(at), "/remove")
    agent = office.agent(owner="demoted")
    refused = admin.submit(f"{at}/remove", old)
    assert agent.name in words(refused) and agent.send().status == "ok"
    assert "Removed." in words(admin.submit(f"{at}/remove", fields_in(refused, "/remove")))


def test_a_user_is_edited_by_page_and_by_command_and_the_last_admin_stays(new_stack):
    stack = new_stack()
    stack.start_gateway()
    admin = Person(stack, "admin")
    own = f"/users/{stack.user('admin').id}"
    assert "Added Siobhán O’Brien." in words(admin.submit("/users", name="Siobhán O’Brien"))
    for wrong in ("@", "<x@example.com>", "a@b@example.com", "a@example.com, b@example.com"):
        assert admin.submit(own, email=wrong, role="admin").status_code == 422
    assert "a@example.com" in words(admin.submit(own, email=" A@example.com", role="admin"))
    assert "is the last admin" in words(admin.submit(own, email="a@example.com", role="member"))
    for argv in (("edit", "admin", "--member"), ("remove", "admin")):
        assert "is the last admin" in stack.run("user", *argv).stderr
    assert (
        "that address already"
        in stack.run("user", "edit", "Siobhán O’Brien", "--email", "a@example.com").stderr
    )
    assert stack.json("user", "edit", "Siobhán O’Brien", "--admin")["admin"]
    demoted = stack.json("user", "edit", "admin", "--member")
    assert (demoted["admin"], demoted["email"]) == (False, "a@example.com")
    assert admin.get("/users").status_code == 403
    assert stack.json("user", "edit", "admin", "--email", "")["email"] is None


def test_an_unknown_address_gets_a_page_with_a_way_back(office, admin):
    for client, way in ((admin, "Back to the console"), (stranger(office), "Sign in")):
        response = client.get("/aprovals")
        assert response.status_code == 404 and "no page at this address" in words(response)
        assert way in words(response)
