"""Inputs with IDs, and their true labels."""

from tests import data
from tests.tiny import TICKETS

TEXTS = [{"id": f"T-{n}", "text": row["text"]} for n, row in enumerate(TICKETS[25:65])]


TRUTH = [{"id": f"T-{n}", "label": row["label"]} for n, row in enumerate(TICKETS[25:65])]


def traffic(count, seed=1):
    return [row | {"id": 1000 * seed + n} for n, row in enumerate(data.rows([count // 3] * 3, seed))]


def labels(rows):
    return [{"id": row["id"], "label": row["label"]} for row in rows]
