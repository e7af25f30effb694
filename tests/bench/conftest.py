import json

import pytest

from tests.tiny import TICKETS


@pytest.fixture(scope="session")
def datasets(tmp_path_factory):
    root = tmp_path_factory.mktemp("datasets")
    prompt = {"template": "Ticket: {text}\nTeam: {label}"}
    short = [row | {"text": row["text"][:40]} for row in TICKETS]
    two = [row for row in short if row["label"] in ("billing", "account")]
    sets = {
        "four": ({"prompt": prompt}, short),
        "two": ({"prompt": prompt, "labels": {"billing": "billing", "account": "account"}}, two),
        "pick": (
            {"prompt": prompt, "kind": "choice"},
            [row | {"choices": ["billing", "account"]} for row in two],
        ),
        "say": ({"prompt": prompt, "kind": "generation", "max_tokens": 2}, two),
    }
    for name, (task, rows) in sets.items():
        (root / name).mkdir()
        (root / name / "task.json").write_text(json.dumps(task))
        for split, own in (("train", rows[20:]), ("test", rows[:20])):
            (root / name / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in own))
    return root
