"""Saves one person's labels as feedback, with the meaning that they had in the version shown."""

from typing import TYPE_CHECKING, Any, NamedTuple

from quadcal.errors import NotFound

if TYPE_CHECKING:
    from quadcal.answers import Calibrator, Notice
    from quadcal.client import Client
    from quadcal.client.settings import FeedbackSettings


class Saved(NamedTuple):
    row: str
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

    def save(self, item: dict[str, Any], names: list[str]) -> Saved:
        """Save the labels of a text from `to_label`. No names means "none of these"."""
        try:
            return self._send(item, names, self._shown)
        except NotFound as error:
            if error.code != "unknown_version" or "label_words" not in self._shown:
                raise
        for other in reversed(self._client.versions(self._task_id)):
            if (
                other["kind"] == self._shown["kind"]
                and (own := names_in(other, self._shown, names)) is not None
            ):
                return self._send(item, own, other)
        detail = f"Version {self._shown['version']} was deleted, and the labels have changed since."
        raise NotFound(
            "unknown_version", detail, hint="The last answer was not saved. Run the command again."
        )

    def _send(self, item: dict[str, Any], names: list[str], info: "Calibrator") -> Saved:
        is_several = info["kind"] == "multilabel"
        marks = None if names or is_several else [_none_label(info)]
        names = marks or names
        row = item["fields"] | {"id": item["id"]} | ({"labels": names} if is_several else {"label": names[0]})
        settings: FeedbackSettings = {
            "version": info["version"],
            "sampling": item["sampling"],
            "out_of_scope": marks,
        }
        receipt = self._client.feedback(self._task_id, [row], **settings)
        return Saved(receipt["first_row"], receipt["warnings"])


def _none_label(info: "Calibrator") -> str:
    is_taken = "none of these" in (name.casefold().replace("_", " ") for name in info["labels"])
    return (info.get("out_of_scope") or ["out of scope" if is_taken else "none of these"])[0]
