"""Recognises what a column holds from its name."""

import re
import unicodedata

_TEXT = re.compile(
    r"(?:\w+ )?text|texts|sentence|utterance|message|review|comment|tweet|content|document|input|body"
    r"|description|question|query|ticket|post|sms|feedback|complaint"
    r"|beschreibung|nachricht|descripción|descrição|descrizione|beschrijving|omschrijving|beskrivning|opis"
    r"|popis|aç\u0131klama|описание|説明|描述|설명"
)
# Beside one of these, a text column is only part of the input.
_COMPANION = re.compile(
    r"(?:\w+ )?subject|(?:(?:ticket|issue|case|review|post) )?(?:title|summary)"
    r"|headline|passage|context|answer"
    r"|premise|hypothesis|betreff|titel|zusammenfassung|objet|sujet|titre|résumé|asunto|assunto|título|resumen"
    r"|oggetto|titolo|onderwerp|ämne|temat|předmět|konu|тема|件名|タイトル|主题|标题|제목"
)
# The first words are those of a ticket's progress, which trackers also group into categories.
_LABEL = re.compile(
    r"(?!(?:status|state|stage|priority|sla|forecast|project) )(?:\w+ )?(?:label|category)|labels"
    r"|label (?:name|text)|class|classification|target|intent|sentiment|topic|team|department"
    r"|queue|tag|gold|y"
    r"|kategorie|catégorie|categoría|categoria|categorie|kategori|kategoria|категория|カテゴリー?|分類|分类"
    r"|类别|카테고리|etiqueta|étiquette|etichetta|метка|ラベル|标签"
)
_LABEL_LIST = re.compile(
    r"(?:\w+ )?(?:labels|tags|categories|topics|intents)|(?:label|tag) (?:names|list)|cats|classes|targets"
    r"|themes|emotions|genres|aspects|teams|departments|kategorien|schlagwörter|catégories|étiquettes"
    r"|categorías|categorias|etiquetas|etichette|метки|теги|タグ|태그"
)
_WORKFLOW = re.compile(r"\b(?:status|state|stage|priority|severity|channel|source|via|sla)\b")
_ID_OR_DATE = "ids?|key|uuid|number|date|time|timestamp|created|updated|modified|resolved|closed|at"
_METADATA = re.compile(
    rf"(?:.* )?(?:{_ID_OR_DATE}|by"
    r"|name|e ?mail address|phone|address|url|link|status|state|priority|assignee|requester|reporter|creator"
    r"|submitter|owner|author|agent|watchers|tags|company|organi[sz]ation|account|job title|location|browser"
    r"|attachments?|sprint|milestone)"
    r"|(?:nom|prénom|nombre|nome|naam|имя|اسم|adresse|dirección|endereço|indirizzo|adres|адрес)(?: .*)?"
    r"|vorname|nachname|firma|unternehmen|société|entreprise|empresa|azienda|компания|الاسم"
    r"|.*(?:会社名|取引先名|氏名|名前|担当者|住所|姓名|名称|公司|地址|이름|주소)"
)
# A longer name is a survey's question, whatever word it ends with.
_MAX_METADATA_WORDS = 4
_ROW_ID = re.compile(
    r"key|uuid|(?:ticket|case|issue|incident|request|conversation|thread|message|e ?mail|post|comment|review"
    r"|item|document|record|row)(?: (?:id|key|uuid|number|no\.?|#))?"
)
_INDEX = re.compile(r"|unnamed: \d+|index|idx|row|#|no\.?|level 0| ?index level 0 ?")


def plain(name: str) -> str:
    """Return a name in lower case, with single spaces between its words, for comparison."""
    spaced = name[:300].replace("_", " ").replace("-", " ")
    return " ".join(unicodedata.normalize("NFC", spaced).casefold().split())


def names_text(name: str) -> bool:
    return bool(_TEXT.fullmatch(plain(name))) and not names_label(name)


def names_companion(name: str) -> bool:
    return bool(_COMPANION.fullmatch(plain(name)))


def names_label(name: str) -> bool:
    return bool(_LABEL.fullmatch(plain(name)))


def names_tags(name: str) -> bool:
    """Return whether a name is that of a tracker's optional tags, which may or may not be the classes."""
    return plain(name) in ("labels", "tag")


def names_label_list(name: str) -> bool:
    """Return whether a name is usual for a column of several labels, or for one of a numbered series."""
    stem = without_number(name)
    return names_label(stem) or bool(_LABEL_LIST.fullmatch(stem))


def names_own_labels(name: str) -> bool:
    """Return whether a name says that the column holds labels, and could not be that of a label."""
    return plain(name) in ("labels", "label", "tags", "tag", "cats")


def without_number(name: str) -> str:
    """Return a plain name without the number that ends `Tag 2` or `Labels (2)`. pandas writes `Labels.1`."""
    return re.sub(r"[ .]?(?:\d{1,4}|\(\d{1,5}\))$", "", plain(name))


def names_workflow(name: str) -> bool:
    return bool(_WORKFLOW.search(plain(name)))


def names_metadata(name: str) -> bool:
    words = words_of(name)
    return len(words.split()) <= _MAX_METADATA_WORDS and bool(_METADATA.fullmatch(words))


def names_row_id(name: str) -> bool:
    """Return whether a name is usual for the ID of an input itself, and not of its customer or its order."""
    return bool(_ROW_ID.fullmatch(words_of(name)))


def names_id_or_date(name: str) -> bool:
    return bool(re.fullmatch(_ID_OR_DATE, words_of(name).rpartition(" ")[2])) or names_index(name)


def words_of(name: str) -> str:
    """Return a plain name in which camel case is split into words too."""
    return plain(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:300]))


def names_index(name: str) -> bool:
    return bool(_INDEX.fullmatch(plain(name)))


def names_restatement(name: str, label_column: str) -> bool:
    """Return whether a name, such as `label_text`, describes the label's column."""
    stem, _, last = plain(name).rpartition(" ")
    endings = "text", "name", "names", "str", "string", "description", "desc", "title", "id", "code"
    return last in endings and stem in ("label", plain(label_column).removesuffix(" id"))
