"""Takes a task through random operations over HTTP, and holds it to the plain model after each.

1. An acknowledged label is never lost and never changes its meaning, and the latest word on it wins.
2. The report rests only on random rows, each counted as often as it occurred.
3. The task keeps serving, and nothing replaces a version that its sender had not seen.
4. An erased text is nowhere in the store.
"""

import itertools
import random
from collections import Counter
from dataclasses import replace

from tests.life.model import Task, Version, Word
from tests.servers import ASYNC, until

PROMPT = {"template": "Ticket: {text}\nTeam: {label}"}
OPERATIONS = {
    **{"fit": 1, "feedback": 6, "take_back": 2, "label": 2, "refit": 4, "correct": 2, "relabel": 3},
    **{"roll_back": 3, "overtake": 1, "draft": 3, "distil": 0.3, "promote_from_staging": 2, "erase": 3},
    **{"prune": 0.5, "restart": 1},
}


class Walk:
    """`servers` has `request`, which repeats a request until a server answers, `restart` and `contents`."""

    def __init__(self, servers, task_id, kind, seed):
        self.servers, self.task_id, self.has_tags = servers, task_id, kind == "multilabel"
        self.random, self.task, self.numbers = random.Random(seed), Task(), itertools.count()
        self.path, self.done = f"/calibrators/{task_id}", Counter()
        self.fit()
        self.task.pool = {self.new_text() for _ in range(260)}
        self.call("POST", "/pool", inputs=sorted(self.task.pool))

    def step(self, name=None):
        name = name or self.random.choices(list(OPERATIONS), list(OPERATIONS.values()))[0]
        getattr(self, name)()
        self.done[name] += 1
        self.check()

    def check(self):
        task, listed = self.task, self.call("GET", "/versions?limit=1000")["items"]
        assert {own["version"]: own["active"] for own in listed} == {
            n: n == task.active for n in task.versions
        }
        body = {"task_id": self.task_id, "inputs": ["Hello"]}
        until(lambda: self.call("POST", "!/predict", **body)["version"] == task.active, seconds=30)
        rows = self.call("GET", "/feedback/rows?limit=1000")["items"]
        assert [row["id"] for row in rows] == [word.id for word in task.feedback]
        for row, word in zip(rows, task.feedback):
            assert self.has_tags or row["current_label"] == self.active.name_of(word.meanings)

    @property
    def active(self):
        return self.task.versions[self.task.active]

    def call(self, method, path, /, allowed=(), headers=None, files=None, **body):
        """A path is under the task's unless it starts with an exclamation mark."""
        url = path[1:] if path.startswith("!") else self.path + path
        headers = {"Idempotency-Key": f"{self.task_id} {next(self.numbers)}", **(headers or {})}
        response = self.servers.request(
            method,
            url,
            json=body if method in ("POST", "PUT") and not files else None,
            headers=headers,
            files=files,
        )
        assert response.is_success or response.json()["code"] in allowed, f"{url}: {response.text[:500]}"
        is_json = "json" in response.headers.get("Content-Type", "") and response.content
        return response.json() if is_json else response.content

    def new_text(self):
        return " ".join("".join(self.random.choices("bcdfghklmnprstvz", k=7)) for _ in range(3))

    def word(self, version, text, is_random=False, names=None):
        """A new word on a text, and the row that says it."""
        choices = list(version.labels)
        names = (
            self.random.sample(choices, self.random.randrange(3) if self.has_tags else 1)
            if names is None
            else names
        )
        meanings = frozenset().union(*(version.labels[name] for name in names))
        scope = frozenset().union(*version.labels.values()) if self.has_tags else None
        word = Word(text, meanings, f"id-{next(self.numbers)}", is_random, scope)
        return word, {"text": text, "id": word.id} | (
            {"labels": names} if self.has_tags else {"label": names[0]}
        )

    def known_text(self):
        """A text that has a label, and that is not so frequent as to count as ambiguous."""
        counts = Counter(word.text for word in self.task.words())
        return self.random.choice(sorted(text for text, count in counts.items() if count < 4))

    def shown(self, number):
        prompt = self.call("GET", f"/versions/{number}")["prompt"]
        return {row["text"] for row in prompt["demonstrations"]}

    def made(self, info, version, **how):
        """Add a version to the model, and hold its examples and its report to it."""
        number = info["version"]
        self.task.add(number, version, **how)
        inside = [name for name in version.labels if name not in version.outside]
        assert (set(info["labels"]), set(info.get("out_of_scope", ()))) == (set(inside), version.outside)
        expected, shown = version.examples(self.task.gone), self.shown(number)
        rows = self.call("GET", f"/examples?version={number}&limit=1000")["items"]
        found = Counter((row["fields"]["text"], tuple(row.get("labels", [row["label"]]))) for row in rows)
        assert found == Counter((text, names) for text, names, _ in expected if text not in shown)
        measured = [own for own in expected if own[0] not in shown and version.outside.isdisjoint(own[1])]
        least = sum(is_random for *_, is_random in measured)
        # A text of the pool that was chosen for labelling counts as random once it has been drawn too.
        most = sum(is_random or text in self.task.pool for text, _, is_random in measured)
        assert least <= info["report"]["n_rows"] <= most if info["report"] else least < 10

    def fit(self):
        names = (
            [name for name in self.active.labels if name not in self.active.outside]
            if self.task.active
            else []
        )
        labels = {name: self.active.labels[name] for name in names} or {n: frozenset(n) for n in "abcd"}
        if self.task.active and (
            self.active.outside or any(not self.active.can_use(w) for w in self.task.feedback)
        ):
            return
        version = Version(labels)
        pairs = [
            self.word(version, self.new_text(), True, [name]) for name in list(labels) * (28 // len(labels))
        ]
        keys = (
            {"kind": "multilabel", "prompt": PROMPT}
            if self.has_tags
            else {"method": "bc", "prompt": PROMPT | {"shots": 2}}
        )
        info = self.call(
            "POST", "!/calibrators", task_id=self.task_id, examples=[row for _, row in pairs], **keys
        )
        self.made(info, version.plus([word for word, _ in pairs]))

    def feedback(self):
        number = self.random.choice([self.task.active, *self.task.versions])
        text, is_random = self.random.choice([self.new_text, self.known_text])(), self.random.random() < 0.5
        self.send(number, [self.word(self.task.versions[number], text, is_random)], is_random)

    def send(self, number, pairs, is_random):
        body = {"examples": [row for _, row in pairs], "version": number}
        self.call("POST", "/feedback", sampling="random" if is_random else "selected", **body)
        self.task.feedback += [word for word, _ in pairs]

    def take_back(self):
        if rows := self.call("GET", "/feedback/rows?limit=1000")["items"]:
            row = self.random.choice(rows)
            self.call("DELETE", f"/feedback/rows/{row['row']}", allowed=["unknown_row"])
            self.task.forget([word for word in self.task.feedback if word.id == row["id"]])

    def label(self):
        page = self.call("POST", "/to-label", count=3)
        for item in page["items"]:
            text, is_random = item["fields"]["text"], item["sampling"] == "random"
            assert text in self.task.pool - {word.text for word in self.task.feedback}
            self.send(
                page["version"], [self.word(self.task.versions[page["version"]], text, is_random)], is_random
            )

    def refitted(self, version, how=None, **body):
        info = self.call("POST", "/refit", allowed=["no_feedback"], **body)
        if "version" in info:
            self.made(info, version, **how or {})
        else:
            assert sorted(version.examples(self.task.gone)) == sorted(
                self.active.examples(self.task.gone)
            ) or all(
                word in self.active.words or word.text in self.shown(self.task.active)
                for word in version.words
            )

    def with_feedback(self):
        """The active version with all of the feedback, or None if it would have to skip some."""
        return (
            self.active.plus(self.task.feedback)
            if all(map(self.active.can_use, self.task.feedback))
            else None
        )

    def refit(self):
        if version := self.with_feedback():
            self.refitted(version, feedback=True)
        else:
            self.refitted(self.active, options={})

    def draft(self):
        if version := self.with_feedback():
            self.refitted(version, {"draft": True}, feedback=True, draft=True)

    def correct(self):
        counts = Counter(text for text, *_ in self.active.examples(self.task.gone))
        text = self.random.choice(
            sorted(text for text in counts.keys() - self.shown(self.task.active) if counts[text] < 4)
        )
        word, row = self.word(self.active, text)
        # Otherwise an example with the name of a dropped label would start a new label.
        marks = {"out_of_scope": sorted(self.active.outside)} if self.active.outside else {}
        self.refitted(self.active.plus([word]), examples=[row], **marks)

    def changed_labels(self, version, may_merge):
        """A rename, a swap, a merge or a drop, and the version that it gives."""
        inside = sorted(version.labels.keys() - version.outside)
        (first, second), labels = self.random.sample(inside, 2), dict(version.labels)
        ways = ["rename", "swap", *["merge", "drop"] * (may_merge and len(inside) > 3)]
        if (way := self.random.choice(ways)) == "drop":
            return {first: None}, replace(version, outside=version.outside | {first})
        new = f"n{next(self.numbers)}" if way == "rename" else second
        meanings = labels.pop(first)
        if way == "swap":
            return {first: second, second: first}, replace(
                version, labels=labels | {first: labels[second], second: meanings}
            )
        return {first: new}, replace(version, labels=labels | {new: labels.get(new, frozenset()) | meanings})

    def relabel(self):
        relabel, version = self.changed_labels(self.active, may_merge=not self.has_tags)
        self.refitted(version, relabel=relabel)

    def roll_back(self):
        number, stale = (self.random.choice(list(self.task.versions)) for _ in range(2))
        if stale != self.task.active:
            answer = self.call("PUT", "/active", allowed=["active_changed"], version=number, expected=stale)
            assert answer["params"]["active"] == self.task.active
        self.call("PUT", "/active", allowed=["active_changed"], version=number, expected=self.task.active)
        self.task.active = number
        self.task.drafts.discard(number)

    def overtake(self):
        """A rollback while a refit is under way. Whichever ends first, the rollback stands."""
        version, job = (
            self.active,
            self.call("POST", "/refit", headers=ASYNC, method="auto" if self.has_tags else "bc"),
        )
        self.call("PUT", "/active", version=(number := self.random.choice(list(self.task.versions))))
        job = until(lambda: (now := self.call("GET", f"!/jobs/{job['id']}"))["finished_at"] and now, 300)
        self.made(job["result"], version, activate=False)
        self.task.active = number
        self.task.drafts.discard(number)

    def distil(self):
        info = self.call("POST", "/distill", allowed=["pool_too_small"], max_disagreement=0.3, limit=200)
        if "version" in info:
            self.task.add(info["version"], self.active)

    def promote_from_staging(self):
        """Copy the active version to another task, change its labels there, and bring it back."""
        staging = f"!/calibrators/{self.task_id}-staging"
        self.call("POST", f"{staging}/import", files={"file": self.call("GET", "/export")})
        relabel, version = self.changed_labels(self.active, may_merge=False)
        self.call("POST", f"{staging}/refit", relabel=relabel)
        info = self.call("POST", "/import", files={"file": self.call("GET", f"{staging}/export")})
        self.call("DELETE", staging, allowed=["unknown_task"])
        # An import that was repeated after a kill is there twice.
        for other in self.call("GET", "/versions?limit=1000")["items"]:
            if other["version"] not in self.task.versions:
                self.made(other, version)
        assert self.task.active == info["version"]

    def erase(self):
        shown = {number: self.shown(number) for number in self.task.versions}
        candidates = [shown[self.task.active], self.task.pool, {word.text for word in self.task.words()}]
        text = self.random.choice(sorted(self.random.choice([own for own in candidates if own])))
        words = sorted((word for word in self.task.words() if word.text == text), key=lambda word: word.at)
        by_id = words and self.random.random() < 0.5
        result = self.call("POST", "/erase", **{"ids": [words[0].id]} if by_id else {"texts": [text.upper()]})
        assert result["removed_versions"] == [number for number, own in sorted(shown.items()) if text in own]
        assert (result["version"] is not None) == (text in shown[self.task.active])
        self.task.forget(words)
        self.task.pool.discard(text)
        if result["version"]:
            self.made(self.call("GET", f"/versions/{result['version']}"), self.active)
        self.task.remove(result["removed_versions"])
        for path, content in self.servers.contents(self.task_id):
            assert all(own.encode() not in content for own in [text, *(f'"{word.id}"' for word in words)]), (
                path
            )

    def prune(self):
        kept = {*sorted(self.task.versions)[-3:], self.task.active}
        self.call("DELETE", "/versions?keep=3")
        left = {own["version"] for own in self.call("GET", "/versions?limit=1000")["items"]}
        assert left >= kept
        self.task.remove(self.task.versions.keys() - left)

    def restart(self):
        self.servers.restart()
