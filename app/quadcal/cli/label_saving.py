"""Saves one person's labels as feedback, with the meaning that they had in the version shown."""

import uuid
from typing import TYPE_CHECKING, Any, NamedTuple

from quadcal.errors import Conflict, InvalidInput, NotFound

if TYPE_CHECKING:
    from quadcal.answers import Calibrator, Notice
    from quadcal.client import Client


class Saved(NamedTuple):
    row: str | None  # This is None if someone removed the row at once.
    warnings: list["Notice"]


def names_in(target: "Calibrator", source: "Calibrator", names: list[str]) -> list[str] | None:
    """Return `target`'s names for some labels of `source`, or None if there is any doubt.

    A label keeps its words through a rename or a merge. A new label can take another's word, and a new fit
    can give a name other words, so neither is trusted.
    """
    known = {word for words in source["label_words"].values() for word in words}
    if any(known.isdisjoint(words) for words in target["label_words"].values()):
        return None
    found = []
    for name in names:
        words = set(source["label_words"][name])
        holders = [own for own, theirs in target["label_words"].items() if words <= set(theirs)]
        if len(holders) != 1 or (holders != [name] and name in target["labels"]):
            return None
        found += holders
    return list(dict.fromkeys(found))


class Saver:
    def __init__(self, client: "Client", shown: "Calibrator") -> None:
        self._client, self._shown, self._task_id = client, shown, shown["task_id"]
        self._latest_row: str | None = None

    def save(self, item: dict[str, Any], names: list[str]) -> Saved:
        """Save the labels of a text from `to_label`. No names means "none of these"."""
        key = uuid.uuid4().hex
        try:
            return self._send(item, names, self._shown, key)
        except NotFound as error:
            if error.code != "unknown_version":
                raise
        for other in reversed(self._client.versions(self._task_id)):
            if (
                other["kind"] == self._shown["kind"]
                and (own := names_in(other, self._shown, names)) is not None
            ):
                return self._send(item, own, other, key)
        detail = f"Version {self._shown['version']} was deleted, and the labels have changed since."
        raise Conflict(
            "unknown_version", detail, hint="The last answer was not saved. Run the command again."
        )

    def _send(self, item: dict[str, Any], names: list[str], info: "Calibrator", key: str) -> Saved:
        is_several = info["kind"] == "multilabel"
        marks = None if names or is_several else [_none_label(info)]
        names = marks or names
        row = item["fields"] | {"id": item["id"]} | ({"labels": names} if is_several else {"label": names[0]})
        try:
            warnings = self._client.feedback(
                self._task_id,
                [row],
                idempotency_key=key,
                version=info["version"],
                sampling=item["sampling"],
                out_of_scope=marks,
            )["warnings"]
        except InvalidInput as error:
            if error.code != "idempotency_key_reused":
                raise
            warnings = []  # It was stored just before the version that it first named was deleted.
        # The receipt does not name the row. It is found now, before anyone else labels the same text.
        later = self._client.feedback_rows(self._task_id, after=self._latest_row)
        self._latest_row = later[-1]["row"] if later else self._latest_row
        own = [
            each["row"]
            for each in later
            if each["fields"] == item["fields"] and set(each.get("labels", [each["label"]])) == set(names)
        ]
        return Saved(own[-1] if own else None, warnings)


def _none_label(info: "Calibrator") -> str:
    is_taken = "none of these" in (name.casefold().replace("_", " ") for name in info["labels"])
    return info.get("out_of_scope", ["out of scope" if is_taken else "none of these"])[0]
