"""Selects inputs to label: random ones to measure a task, and chosen ones to teach it."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from quadcal.calibrator import Calibrator
from quadcal.errors import InvalidInput, listed, quoted
from quadcal.limits import MB
from quadcal.methods import Auto
from quadcal.pipeline.answers import Answers
from quadcal.pipeline.choosing import MAX_TEXTS, most_instructive
from quadcal.pipeline.features import stored_block
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.predict import answer_bytes, predict_rows, read_inputs
from quadcal.pipeline.specs import PredictSpec
from quadcal.registry import handouts, pool
from quadcal.registry.features import open_table
from quadcal.registry.history import History
from quadcal.registry.log import Log
from quadcal.registry.rows import change_log, save_features
from quadcal.schemas.predictions import as_predictions
from quadcal.schemas.requests import ROWS_SCORED, LabellingRequest, SuggestRequest
from quadcal.schemas.responses import Suggestion, Suggestions, TextsToLabel, TextToLabel
from quadcal.service import tasks
from quadcal.service.capture import current_log
from quadcal.service.pool import next_cursor, require_text
from quadcal.service.predict import advising_refit
from quadcal.service.service import Service
from quadcal.task.copies import repeating
from quadcal.task.dataset import as_read
from quadcal.task.label_ids import current_names
from quadcal.task.rows import Batch, Row

_TEXTS_READ = 2000
# If too few texts have stored features, this many are scored for each one that is chosen.
_SCORED_FOR_EACH = 5


@dataclass(frozen=True)
class _Selector:
    """Chooses the inputs that would teach one version the most."""

    service: Service
    history: History
    log: Log
    calibrator: Calibrator
    labelled: list[Row]
    model: ModelClient

    @classmethod
    def of(cls, service: Service, history: History, version: int, calibrator: Calibrator) -> "_Selector":
        log, task = current_log(service, history), calibrator.task
        examples = [
            row
            for row in history.examples_if_kept(version)[1]
            if row.answer is not None and not row.is_history
        ]
        # A text is known by its digest, so only the latest feedback has to be read.
        records = log.listed("feedback")[-MAX_TEXTS if task.prompt else 0 :]
        feedback = [
            own.renamed(dict(zip(own.names, current_names(own, task) or ())) if own.label else {})
            for row in log.rows(records)
            if (own := as_read(row, task))
        ]
        model = ModelClient.of(calibrator, service.scorer, open_table(log.folder))
        return cls(service, history, log, calibrator, examples + feedback, model)

    @cached_property
    def is_random(self) -> dict[str, bool]:
        """Say whether each labelled input, by its content's digest, counts as a random row."""
        rows = [(row.content_digest, row.sampling) for row in self.labelled]
        rows += [(own.entry.content, own.entry.sampling) for own in self.log.listed("feedback")]
        drawn = {*handouts.count_draws(self.log), *(own for own, sampling in rows if sampling == "random")}
        return {own: own in drawn for own, _ in rows}

    def unlabelled(self, rows: dict[int, Row]) -> dict[int, Row]:
        """Leave out the rows that are blank, that have a label, or that repeat an earlier one."""
        known = repeating(list(rows.values()), self.labelled + self.calibrator.task.demonstrations)
        first: dict[object, int] = {}
        for (index, row), is_labelled in zip(rows.items(), known):
            if not is_labelled and (
                row.log_probs or (row.content.strip() and row.content_digest not in self.is_random)
            ):
                first.setdefault(row.duplicate_key or index, index)
        return {index: rows[index] for index in first.values()}

    def from_pool(self, positions: Sequence[int]) -> tuple[dict[int, Row], int]:
        """Return those of the pool's rows that the version can read, and how many rows were looked at."""
        found = pool.read_texts(self.log, positions, self.service.limits.max_body_mb * MB)
        rows = {place: own for place, row in found.items() if (own := as_read(row, self.calibrator.task))}
        return rows, len(found)

    def choose(self, rows: list[Row], count: int) -> tuple[list[int], Answers]:
        """Return the positions of the best rows, and the predictions for those."""
        if not (rows and count):
            return [], predict_rows(self.calibrator, [], PredictSpec(), None)
        self.service.limits.check_scores(len(rows), len(self.calibrator.task.labels))
        distinct = list({row.content: row for row in self.labelled}.values())
        with advising_refit(self.history.task_id):
            found = most_instructive(self.calibrator, rows, distinct, count, self.model)
        assert self.model.table
        save_features(self.history, self.model.table)
        return found

    def cheapest(self, rows: list[Row], count: int) -> list[Row]:
        """Return the rows whose features are stored, if they are enough to choose from, or else a few."""
        known = np.ones(len(rows), bool)
        for name in self.calibrator.blocks_read:
            known &= (stored_block(self.calibrator.task, rows, self.model, name) or [False])[0]
        if known.sum() >= min(2 * count, len(rows)):
            return [row for row, is_known in zip(rows, known) if is_known]
        return rows[: _SCORED_FOR_EACH * count]


def suggest_inputs(service: Service, task_id: str, request: SuggestRequest) -> Suggestions:
    """Return the most useful inputs, leaving out duplicates and those that have a label."""
    history, version, calibrator = tasks.load(service, task_id, request.version, needs="suggest")
    selector, task = _Selector.of(service, history, version, calibrator), calibrator.task
    if request.inputs is None:
        rows, following = _page_of_pool(selector, request)
    elif request.cursor is None and request.limit is None:
        rows, following = dict(enumerate(read_inputs(task, request.inputs, "inputs"))), None
    else:
        raise InvalidInput("invalid_request", "cursor and limit apply to the pool, so leave inputs out.")
    indices = list(rows := selector.unlabelled(rows))
    best, answers = selector.choose(list(rows.values()), request.count)
    chosen = [rows[indices[position]] for position in best]
    size = answer_bytes(task, len(chosen), PredictSpec())
    service.limits.check_answer(size, len(chosen) * len(task.labels), "Lower count.")
    margins, predictions = (
        calibrator.space.margins(answers.probabilities),
        as_predictions(answers, chosen, task),
    )
    items = [
        Suggestion(index=indices[position], input=row.fields, margin=margin, prediction=prediction)
        for position, row, margin, prediction in zip(best, chosen, margins, predictions)
    ]
    return Suggestions(task_id=task_id, version=version, items=items, next=following)


def texts_to_label(service: Service, task_id: str, request: LabellingRequest) -> TextsToLabel:
    """Hand out texts of the pool. Each is kept from other callers for a while."""
    history, version, calibrator = tasks.load(service, task_id, request.version, needs="pool")
    if not request.version and (latest := max(history.drafts(), default=0)) > version:
        draft = tasks.load(service, task_id, latest)[2]
        if draft.task.labels.keys() == calibrator.task.labels.keys():  # A rollback may have changed them.
            version, calibrator = latest, draft
    require_text(task := calibrator.task)
    selector = _Selector.of(service, history, version, calibrator)
    labelled = {*selector.is_random, *(row.content_digest for row in task.demonstrations)}
    contents = [own.content for run in pool.runs(selector.log) for own in run.entries]
    size = len(contents)

    # Choosing was measured to beat chance only for auto.
    share = request.random_share if calibrator.method.name == Auto.name else 1
    wanted, first, second = int(request.count * share + random.random()), Batch.new_id(), Batch.new_id()
    log = change_log(history, lambda log: handouts.with_draws(log, labelled, wanted, first))
    drawn = [own for row in handouts.rows_of(log, first) if (own := as_read(row, task))]
    items = [TextToLabel(fields=row.fields, id=row.id, sampling="random", guess=None) for row in drawn]

    if count := request.count - len(drawn) if share < 1 else 0:
        rows = selector.unlabelled(selector.from_pool(random.sample(range(size), min(_TEXTS_READ, size)))[0])
        free = handouts.least_reserved(log, list(rows.values()), drawn, count)
        best, answers = selector.choose(free := selector.cheapest(free, count), 2 * count)
        # Another caller may have chosen some of the same texts meanwhile.
        log = change_log(
            history, lambda log: handouts.with_choice(log, [free[i] for i in best], count, second)
        )
        kept, labels = handouts.contents_of(log, second), np.array(list(task.labels), object)
        for index, given in zip(best, calibrator.space.given(answers.probabilities)):
            if (row := free[index]).content_digest in kept:
                guess = labels[given].tolist()[0] if calibrator.space.exclusive else labels[given].tolist()
                items.append(TextToLabel(fields=row.fields, id=row.id, sampling="selected", guess=guess))
    random.shuffle(items)
    n_random = sum(selector.is_random.values())
    return TextsToLabel(
        task_id=task_id,
        version=version,
        items=items,
        pool_size=size,
        n_left=len(set(contents) - labelled),
        n_random=n_random,
        n_selected=len(selector.is_random) - n_random,
    )


def _page_of_pool(selector: _Selector, request: SuggestRequest) -> tuple[dict[int, Row], str | None]:
    """Return the pool's rows that this request scores, by position, and the cursor that follows them."""
    limits, task, cursor = selector.service.limits, selector.calibrator.task, request.cursor
    limits.check(
        "max_inputs",
        limit := request.limit or min(ROWS_SCORED, limits.max_inputs),
        "limit asks for {} rows of the pool",
    )
    if not (size := pool.pool_size(selector.log)):
        hint = f"Give inputs, or POST some to /calibrators/{selector.history.task_id}/pool."
        raise InvalidInput("empty_pool", "The task has no unlabelled texts.", hint=hint)
    positions = (
        random.sample(range(size), min(limit, size))
        if cursor is None
        else range(min(cursor, size), min(cursor + limit, size))
    )
    rows, looked_at = selector.from_pool(positions)
    if looked_at and not rows and cursor is None:
        needed = listed(map(quoted, task.fields or ["log_probs"]))
        detail = f"The pool's texts were added for other fields, and this version needs {needed}."
        raise InvalidInput("missing_field", detail, hint="Clear the pool, and add them again.")
    return dict(sorted(rows.items())), None if cursor is None else next_cursor(cursor, looked_at, size)
