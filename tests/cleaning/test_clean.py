"""Mail and HTML as clients write them, and texts that only look like either."""

from email.message import EmailMessage

import pytest
from hypothesis import given
from hypothesis import strategies as st

from quadcal.cleaning import clean

NEW = "My parcel has not arrived, and the tracking page is empty."
OLD = "Your invoice is attached, and we will charge your card."

OPENINGS = [
    "On Mon, 3 May 2027 at 09:14, Support <help@example.com> wrote:",
    "On Mon, May 3, 2027 at 9:14 AM The Support Team of Example <\nhelp@example.com> wrote:",
    "On 03/05/2027 09:14, Support wrote:",
    "> On 3 May 2027, at 09:14, Support <help@example.com> wrote:\n>",
    "Am Mo., 3. Mai 2027 um 09:14 Uhr schrieb Support <help@example.com>:",
    "Le lun. 3 mai 2027 à 09:14, Support <help@example.com> a écrit\xa0:",
    "El lun, 3 may 2027 a las 9:14, Soporte (<help@example.com>) escribió:",
    "Il giorno lun 3 mag 2027 alle ore 09:14 Assistenza ha scritto:",
    "Em seg., 3 de mai. de 2027 às 09:14, Suporte escreveu:",
    "Op ma 3 mei 2027 om 09:14 schreef Support:",
    "Den mån 3 maj 2027 kl 09:14 skrev Support:",
    "2027年5月3日(月) 9:14 サポート <help@example.com>:",
    "2027년 5월 3일 (월) 오전 9:14, Support <help@example.com>님이 작성:",
    "pon., 3 maj 2027 o 09:14 Pomoc <help@example.com> napisał(a):",
    "ma 3. toukok. 2027 klo 9.14 Tuki <help@example.com> kirjoitti:",
]
HEADERS = [
    "-----Original Message-----\nFrom: Support\nSent: Monday, May 3, 2027 9:14 AM\nTo: Ann\nSubject: Order",
    "_" * 32 + "\nFrom: Support <help@example.com>\nSent: 03 May 2027 09:14\nTo: Ann\nSubject: RE: Order",
    "*From:* Support <help@example.com>\n*Sent:* Monday\n*To:* Ann\n*Subject:* Order",
    "Von: Support <help@example.com>\nGesendet: Montag, 3. Mai 2027 09:14\nAn: Ann\nBetreff: Bestellung",
    "De : Support <help@example.com>\nEnvoyé : lundi 3 mai 2027 09:14\nÀ : Ann\nObjet : Commande",
    "Da: Support <help@example.com>\nInviato: lunedì 3 maggio 2027 09:14\nA: Ann\nOggetto: Ordine",
    "De: Suporte <help@example.com>\nEnviado: 3 de maio de 2027 09:14\nPara: Ann\nAssunto: Pedido",
    "发件人: Support <help@example.com>\n发送时间: 2027年5月3日 9:14\n收件人: Ann\n主题: 订单",
]
SIGNATURES = [
    "",
    "\n\nKind regards,\nA. Customer\nOffice Manager, Example Ltd",
    "\n\nThanks,\nAnn",
    "\n\n-- \nAnn Lee\nHead of Accounts | Example Ltd\n+44 20 7946 0000\nwww.example.com",
    "\n\nSent from my iPhone",
    "\n\nMit freundlichen Grüßen\n\nAnn Lee",
    "\n\nRegards\nAnn\n\nThis message is confidential, and is meant only for the person whom it names.",
]


@pytest.mark.parametrize("signature", SIGNATURES)
def test_only_the_new_message_is_read(signature):
    mails = [f"{NEW}{signature}\n\n{opening}\n> {OLD}\n> The team" for opening in OPENINGS]
    mails += [f"{NEW}{signature}\n\n{headers}\n\n{OLD}" for headers in HEADERS] + [NEW + signature]
    assert [mail for mail in mails if clean(mail) != NEW or clean(mail.replace("\n", "\r\n")) != NEW] == []


def test_an_answer_below_or_inside_the_quotation_is_new():
    assert clean(f"{OPENINGS[0]}\n> {OLD}\n\n{NEW}\n\nCheers,\nAnn") == NEW
    inside = f"Hello again.\n{OPENINGS[0]}\n> Which order?\nNumber seven.\n> What is wrong?\n{NEW}"
    assert clean(inside) == f"Hello again.\n\nNumber seven.\n{NEW}"


@pytest.mark.parametrize(
    "new", ["", "See below.", "Hi team,\n\nAny update on this, please?", "Siehe unten, danke für die Hilfe"]
)
def test_a_message_that_only_points_keeps_what_it_quotes(new):
    earlier = f"> {NEW}\n>\n> {OPENINGS[2]}\n>> {OLD}"
    assert clean(f"{new}\n\n{OPENINGS[0]}\n{earlier}") == f"{new}\n\n{NEW}".strip()
    assert clean(f"{new}\n\n{HEADERS[0]}\n\n{NEW}") == f"{new}\n\nOrder\n\n{NEW}".strip()


@pytest.mark.parametrize("mark", ["---------- Forwarded message ---------", "Begin forwarded message:\n"])
def test_a_forwarded_message_is_always_read(mark):
    new = "One of our oldest customers wrote in this morning, and I would like it settled today."
    headers = "From: Ann <ann@example.com>\nDate: Mon, 3 May 2027\nSubject: Late\nTo: Bo <bo@example.com>"
    assert clean(f"{new}\n\n{mark}\n{headers}\n\n{NEW}\n\nThanks,\nAnn") == f"{new}\n\nLate\n\n{NEW}"


def test_what_follows_a_signature_stays():
    for rest in f"\n{NEW}", "\n\nP.S. Keep this confidential.", "\nERROR 502", "\n\nRefund Needed":
        assert clean(f"{OLD}\n\nThanks,\nAnn{rest}").split() == f"{OLD}{rest}".split()


@pytest.mark.parametrize(
    "text",
    [
        f"From: ann@example.com\nSubject: Question\nMessage: {NEW}",
        f"From: ann@example.com\nDate: 3 May 2027\nSubject: Question\nMessage: {NEW}",
        f"New message from the contact form\nFrom: a@example.com\nDate: 3 May 2027\nSubject: Hi\n\n{NEW}",
        f"Thanks,\nJohn Smith\nAccount Manager\n\n{HEADERS[0]}\n\n{NEW}",
        f"From: a@x.com\nMIME-Version: 1.0\nSubject: A customer needs some help\n\n{HEADERS[0]}\n\n{NEW}",
        f"From: a@x.com\nMIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=b\n\n{NEW}",
        f"<html><body><p>External sender</p></body></html><html><body><p>{NEW}</p></body></html>",
        f"<html><head></head><body></body></html>\n\n{NEW}",
        f"Line one.<br>if x<y then <script> fails. {NEW}",
        f"Hi,\nSent from my iPhone\n\n{NEW}",
    ],
)
def test_the_only_content_is_never_lost(text):
    assert NEW in clean(text)


def test_a_mail_whose_words_are_in_its_other_part_or_in_an_attached_mail():
    mail, attached = EmailMessage(), EmailMessage()
    mail["From"], mail["Subject"] = "ann@example.com", "Help"
    mail.set_content("")
    mail.add_alternative("<p>See attached</p>", subtype="html")
    attached.set_content(NEW)
    mail.add_attachment(attached)
    assert clean(mail.as_string()) == f"Help\n\nSee attached\n\n{NEW}"


@pytest.mark.parametrize(
    "page",
    [
        f"<!DOCTYPE html><html><head><title>Mail</title><style>p {{}}</style></head><body><p>{NEW}</p>",
        f'<div dir="ltr">{NEW}</div><br><div class="gmail_quote"><div>On Mon, 3 May 2027 at '
        f'09:14, Support &lt;<a href="mailto:h@x.com">h@x.com</a>&gt; wrote:<br></div><blockquote>{OLD}'
        "<blockquote>Older</blockquote></blockquote></div>",
        f"<html><body><p>{NEW}<o:p></o:p></p><p>&nbsp;</p><hr><p><b>From:</b> Support &lt;h@x.com&gt;<br>"
        f"<b>Sent:</b> Monday<br><b>To:</b> Ann<br><b>Subject:</b> Order</p><p>{OLD}</p></body></html>",
        f'<div style="display: none">{OLD}</div><!-- {OLD} --><script>a()</script><p hidden>x</p>{NEW}<br>',
        f"<table><tr><td><span>My par</span><b>cel</b>{NEW[9:]}</td></tr></table>",
        f'{NEW}<br><br>Thanks,<br>Ann<img src="data:image/png;base64,{"A" * 500_000}">',
        f'<?xml version="1.0" encoding="latin-1"?><html><body>{"<div>" * 1000}{NEW}',
    ],
    ids=range(7),
)
def test_html_gives_its_visible_words(page):
    assert clean(page) == NEW


def test_escaped_markup_is_text_and_no_entity_is_fetched(tmp_path):
    (secret := tmp_path / "secret").write_text("hidden")
    assert clean("<p>Is &lt;div&gt; caf&eacute;?</p>") == "Is <div> café?"
    page = f'<html><!DOCTYPE x [<!ENTITY e SYSTEM "{secret.as_uri()}">]><body><p>&e;</p></body></html>'
    assert "hidden" not in clean(page)


@pytest.mark.parametrize(("subtype", "encoding"), [("plain", "base64"), ("html", "quoted-printable")])
def test_a_whole_mail_gives_its_subject_and_its_body(subtype, encoding):
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = "ann@example.com", "help@example.com", "Café"
    mail.set_content(NEW + " ¿Sí?", subtype=subtype, cte=encoding)
    mail.add_attachment(OLD, filename="invoice.txt")
    assert clean(mail.as_string()) == f"Café\n\n{NEW} ¿Sí?"


@pytest.mark.parametrize(
    "text",
    [
        "a < b and c > d",
        "The <div> is not closed, and <br> does nothing",
        "<div> is not closed in <Modal>",
        "<html> has no lang attribute",
        "This breaks:\n<div>one</div>\n<div>two</div>",
        "Use `a<br>b`, or\n```html\n<p>x</p>\n```",
        "<!-- Describe the bug -->\nIt crashes.\n<details>Log</details>",
        "The manual says:\n> Restart it.\n> Then wait.\n> Then pray.\n\nThat did not help.",
        "On the form, the agent wrote:\n> call back\nNobody did.",
        "Date: Mon, 3 May 2027 09:14:00 GMT\nContent-Type: text/html\nServer: nginx\n\nThat is the reply.",
        "commit 1a2b\nAuthor: Ann <ann@example.com>\nDate: Mon May 3 09:14 2027\n\nIt broke here.",
        "My flight:\nFrom: Oslo\nTo: Rome\nSeat: 12A at 09:14",
        "Steps:\n- open it\n- close it\n--\n/tmp\nThanks, but it still fails.\nTake care",
        "hi\nThanks\nmy parcel is late\nwhere is it",
        "Hi\nThanks\nCancel my order",
        "Here is my booking:\nFrom: London\nTo: Paris\nDate: 3 May 2027\n\nPlease cancel it.",
        "The backup failed again.\nOn 2027-05-03 the daemon wrote:\nERROR disk full\nCan you help?",
        "Hi team,\nThanks\nOrder 1234 Not Delivered\nRefund needed ASAP",
        "Typing hello<br> in the editor breaks it, and <script> tags are not escaped.",
        "Hello\nSent from my bank on Monday, the money never came",
        "  Spaces,\r\nline endings and \x00 stay \ud800\n",
    ],
)
def test_any_other_text_is_unchanged(text):
    assert clean(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "<div>" * 100_000 + NEW + "</div>",
        "<blockquote>x" * 2000 + NEW + "</blockquote>",
        f"{OPENINGS[0]}\n" * 10_000 + NEW,
        f"{HEADERS[0]}\n\n" * 5000 + NEW,
        "On " * 300_000 + f":\n{NEW}",
        "MIME-Version: 1.0\n" + "Content-Type: multipart/mixed; boundary=a\n\n--a\n" * 10_000 + NEW,
        "A: b\nMIME-Version: 1.0\nContent-Type: text/plain" + "; a=(b" * 100_000 + f"\n\n{NEW}",
        f"<div {' '.join(f'a{n}' for n in range(100_000))}>{NEW}</div>",
        "<p>" + '<a b="' * 100_000 + f'">{NEW}</p>',
        "Hello there\n" + "Thanks,\nAnn\n\n" * 50_000 + NEW,
    ],
    ids=range(10),
)
def test_huge_or_deep_markup_loses_nothing(text):
    assert NEW in clean(text)


PIECES = [*OPENINGS[:4], *HEADERS[:3], *SIGNATURES, "<p>", "</p>", "<blockquote>", "<html>", "\n", "> ", ":"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=12).map("".join))
def test_no_mixture_fails_or_grows(text):
    assert len(clean(text)) <= 3 * len(text)
