"""Makes columns of the nested values in JSON rows: those that are named by a path, and a chat's parts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from quadcal.errors import Notice, quoted
from quadcal.files.columns import guess_label
from quadcal.files.reading import Reading, ReadOptions, Record
from quadcal.task.column_names import names_label_list, names_text
from quadcal.task.hindsight import are_verdicts
from quadcal.task.paths import chat_parts, paths_in, with_paths

_LISTED_PATHS = 100


def named_paths(options: ReadOptions) -> list[str]:
    """Return the names that the caller or the task has given, and that could be paths."""
    fields = *(options.fields or ()), *options.optional_fields, *options.remembered_names.values()
    names = *options.text_columns, *options.label_columns, *fields, options.by or ""
    return [name for name in dict.fromkeys(names) if "." in name]


def found_paths(sample: Sequence[Record], columns: Sequence[str]) -> list[str]:
    """Return some paths that could be named, for messages and previews. They are never guessed."""
    paths: dict[str, None] = {}
    for record in sample:
        nests = (
            (key, own) for key, own in record.items() if isinstance(own, dict | list) and key != "log_probs"
        )
        found = (path for key, own in nests for path in paths_in(own, key))
        paths |= dict.fromkeys(islice(found, _LISTED_PATHS))
    known = set(columns)
    return [path for path in paths if path not in known][:_LISTED_PATHS]


def with_chat(sample: Sequence[Record], columns: list[str], reading: Reading) -> ReadOptions:
    """Return the options with a chat's parts named as the text and the label, if nothing else could be."""
    options = reading.options
    chat = next((key for record in sample[:30] for key, own in record.items() if chat_parts(own)), None)
    has_text = any(names_text(name) for name in columns if name != chat)
    if chat is None or options.fields not in (None, ["text"]) or (has_text and not options.text_columns):
        return options
    text, reply = options.remembered_names.get("text", ""), f"{chat}.reply"
    label = options.label_columns[0] if options.label_columns else options.remembered_names.get("label")
    if label is None or (label not in columns and "." not in label):
        lists = filter(names_label_list, columns if options.tagging else ())
        label = next(lists, None) or guess_label(sample, columns) or reply
    if options.labelled and label == reply:
        tagging = options.tagging and replace(options.tagging, columns=[reply])
        options = replace(options, tagging=tagging, label_column=None if tagging else reply)
    if options.text_columns or text.startswith(f"{chat}."):
        return options
    rows = [with_paths(record, [label, reply]) for record in sample]
    # A reply is part of the input only if the label grades it. Otherwise it may give the label away.
    grades = options.labelled and are_verdicts(rows, label) and not are_verdicts(rows, reply)
    text = f"{chat}.transcript" if grades else f"{chat}.prompt"
    labels = f", and {quoted(reply)} as the label" * (options.labelled and label == reply)
    detail = (
        f"Read {quoted(text)} as the text{labels}. A chat has the parts prompt, reply, transcript and system."
    )
    reading.warn(Notice("columns_guessed", detail, "To choose, give text_column."))
    return replace(options, text_columns=[text])
