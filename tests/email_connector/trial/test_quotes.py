import pytest

from email_connector.mail.html_text import html_to_text
from email_connector.mail.quotes import without_history

ANSWER = "Hello Ana,\n\nit ships today."


@pytest.mark.parametrize(
    "history",
    [
        "On Mon, 2 Mar 2026 at 09:00, Ana <ana@x.example> wrote:\n> Where is it?",
        "On Mon, 2 Mar 2026 at 09:00, Ana Müller <\nana@x.example> wrote:\n\n> Where is it?",
        "Am 02.03.2026 um 09:00 schrieb Ana <ana@x.example>:\n> Wo ist es?\n>\n>> Alt",
        "Le 2 mars 2026 à 09:00, Ana <ana@x.example> a écrit :\n> Où ?",
        "2026年3月2日(月) 9:00 Ana <ana@x.example>:\n> どこ",
        "-----Original Message-----\nFrom: Ana\nSent: Monday\nSubject: Order\n\nWhere is it?",
        "-----Ursprüngliche Nachricht-----\nVon: Ana\nGesendet: Montag\nBetreff: Order\n\nWo?",
        "________________________________\nFrom: Ana <ana@x.example>\nSent: Monday\n"
        "To: Shop\nSubject: Order\n\nWhere is it?",
        "Von: Ana <ana@x.example>\nGesendet: Montag\nAn: Shop\nBetreff: Order\n\nWo ist es?",
        "De : Ana <ana@x.example>\nEnvoyé : lundi\nÀ : Shop\nObjet : Order\n\nOù ?",
        "On Mon, 2 Mar 2026, Ana wrote:\n\nWhere is it?",
        "________________________________\nDa: Ana <ana@x.example>\nInviato: 2-3-2026 09:00\n"
        "A: Shop\nOggetto: Order\n\nDov'è?",
        "Fra: Ana <ana@x.example>\nSendt: 2. marts 2026 09:00\nTil: Shop\nEmne: Order\n\nHvor?",
        "Od: Ana <ana@x.example>\nWysłane: 2 marca 2026 09:00\nDo: Shop\nTemat: Order\n\nGdzie?",
        "发件人： Ana <ana@x.example>\n发送时间： 2026年3月2日 9:00\n"
        "收件人： Shop\n主题： Order\n\n在哪",
        "-----元のメッセージ-----\n差出人: Ana <ana@x.example>\n送信日時: 2026年3月2日 9:00\n"
        "宛先: Shop\n件名: Order\n\nどこ",
        "W dniu 2.03.2026 o 09:00, Ana pisze:\n> Gdzie?",
        "在 2026年3月2日，Ana 写道：\n> 在哪",
        "Den man. 2. mar. 2026 kl. 09.00 skrev Ana <\nana@x.example>:\n\n> Hvor?",
        "Op 2 mrt 2026 om 09:00 heeft Ana <ana@x.example> het volgende geschreven:\n\nWaar?",
    ],
)
def test_history_below_an_answer_is_cut(history):
    assert without_history(f"{ANSWER}\n\n{history}") == ANSWER


def test_answers_between_quoted_lines_stay():
    text = "On Monday, Ana wrote:\n> Price?\n84,50\n\n> When?\nToday."
    assert without_history(text) == "84,50\n\nToday."


@pytest.mark.parametrize(
    "text",
    [
        "Your route:\nFrom: Hamburg\nTo: Graz\nDate: 3 May\n\nRegards",
        "Email: ana@x.example\nTime: 09:00\nName: Ana\nOrder: 4471\n\nRegards",
        "Prices:\n---\nSeal: 84,50\nBelt: 18,90",
        "On Monday our supplier wrote:\nthe seals are late.\n\nSorry!",
    ],
)
def test_an_answer_that_only_looks_like_history_stays(text):
    assert without_history(text) == text


def test_a_line_that_starts_like_a_quotation_stays_unless_an_earlier_message_has_it():
    text = "> What do\n> they cost?\n< 50: 4.00 each\n> 50: 3.50 each"
    assert without_history(text, "What do they cost?") == "< 50: 4.00 each\n> 50: 3.50 each"


def test_history_in_html_is_cut():
    html = (
        '<div>It ships today.</div><div class="gmail_quote"><div>On Mon, 2 Mar 2026, Ana &lt;'
        '<a href="mailto:a@x.example">a@x.example</a>&gt; wrote:<br></div>'
        "<blockquote>Where is it?</blockquote></div>"
    )
    assert without_history(html_to_text(html)) == "It ships today."
