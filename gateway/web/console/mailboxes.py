"""Adding a mailbox, changing it, taking it live and removing it. No page takes a password."""

from starlette.responses import Response

from gateway.admin import mailboxes as admin
from gateway.admin.going_live import holder, mandates_over
from gateway.admin.mailbox_settings import (
    IN_THE_CONSOLE,
    OAUTH_CLIENT,
    Changes,
    fit_to_show,
    is_secret,
)
from gateway.catalog.mailboxes import Mailbox, current_mailboxes
from gateway.errors import Code, Refusal
from gateway.store.database import Transaction
from gateway.upstream.mailbox_processes import start_problems
from gateway.web.console.pages import Pages, Visit

pages = Pages()
PATH = "/connectors/mailboxes"


@pages.get(f"{PATH}/new", "admins")
async def new(visit: Visit, error: Refusal | None = None) -> Response:
    return await _form(visit, None, error)


@pages.post(PATH, "admins")
async def add(visit: Visit) -> Response:
    catalog, name, changes = visit.app.catalog.current, visit.field("name"), _changes(visit, None)
    try:
        added = await visit.write(
            lambda tx: admin.add_mailbox(tx, catalog, name, changes, visit.user)
        )
    except Refusal as refusal:
        return await new(visit, refusal)
    return visit.redirect(f"{PATH}/{added.instance}", f"Added {added.name}.")


@pages.get(PATH + "/{id}", "admins")
async def show(visit: Visit, error: Refusal | None = None) -> Response:
    return await _form(visit, await visit.read(lambda tx: _mailbox(tx, visit)), error)


@pages.post(PATH + "/{id}", "admins")
async def edit(visit: Visit) -> Response:
    catalog = visit.app.catalog.current

    def work(tx: Transaction) -> tuple[admin.Edit, bool]:
        """Going live is done only once the admin has seen the very mandates that will send."""
        mailbox = _mailbox(tx, visit)
        asked = tx, catalog, mailbox.name, _changes(visit, mailbox), visit.user
        plan = admin.plan_edit(*asked)
        if plan.goes_live and visit.field("seen") != _seen(plan):
            return plan, False
        return admin.edit_mailbox(*asked), True

    try:
        plan, is_done = await visit.write(work)
    except Refusal as refusal:
        return await show(visit, refusal)
    if not is_done:
        typed = {name: visit.field(name) for name in IN_THE_CONSOLE if name in visit.form}
        return await visit.render("mailbox_live.html", plan=plan, typed=typed, seen=_seen(plan))
    notice = f"{plan.after.name} is live." if plan.goes_live else "Saved."
    return visit.redirect(f"{PATH}/{visit.id}", notice)


@pages.post(PATH + "/{id}/remove", "admins")
async def remove(visit: Visit) -> Response:
    catalog = visit.app.catalog.current
    done = await visit.write(
        lambda tx: admin.remove_mailbox(tx, catalog, _mailbox(tx, visit).name, visit.user)
    )
    place = admin.records_place(visit.app.settings, done.mailbox)
    return await visit.render("mailbox_removed.html", done=done, place=place)


def _mailbox(tx: Transaction, visit: Visit) -> Mailbox:
    """By its instance, so that an old page never acts on a later mailbox of the same name."""
    for mailbox in current_mailboxes(tx):
        if mailbox.instance == visit.id:
            return mailbox
    raise Refusal(Code.NOT_FOUND, "There is no such mailbox. Choose one under Connectors.", "id")


def _fields(mailbox: Mailbox | None) -> dict[str, str]:
    variables = {name: s.variable for name, s in mailbox.secrets.items()} if mailbox else {}
    return {**(mailbox.settings if mailbox else {}), **variables}


def _changes(visit: Visit, mailbox: Mailbox | None) -> Changes:
    """Only the fields that differ from what the form showed."""
    shown = _fields(mailbox)
    typed = {name: visit.field(name).strip() for name in IN_THE_CONSOLE if name in visit.form}
    typed = {name: value for name, value in typed.items() if value != shown.get(name, "")}
    return Changes(
        {name: value for name, value in typed.items() if not is_secret(name)},
        {name: value for name, value in typed.items() if is_secret(name)},
    )


def _seen(plan: admin.Edit) -> str:
    return " ".join(["mandates", *(each.mandate_id for each in plan.senders)])


async def _form(visit: Visit, mailbox: Mailbox | None, error: Refusal | None) -> Response:
    fields, settings, catalog = _fields(mailbox), visit.app.settings, visit.app.catalog.current
    if error:
        # What was refused may be a password in the wrong place, which must not be shown again.
        fields = {name: fit_to_show(name, visit.field(name)) for name in IN_THE_CONSOLE}
    over = await visit.read(
        lambda tx: (
            [holder(tx, m) for m in mandates_over(tx, catalog, mailbox.name)] if mailbox else []
        )
    )
    return await visit.render(
        "mailbox.html",
        mailbox=mailbox,
        fields=fields | {"name": visit.field("name")},
        problems={error.field: error.message} if error else {},
        error=error,
        mandates=over,
        secret_lines="\n".join(admin.secret_lines(mailbox)) if mailbox else "",
        secrets_file=admin.secrets_place(settings),
        uses_oauth=mailbox and OAUTH_CLIENT in mailbox.settings,
        cannot_start=mailbox and start_problems(settings).get(mailbox.instance),
    )
