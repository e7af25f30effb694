"""Turns a request into a task and its examples, with no call to the model."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.evaluation.sampling import shuffled
from quadcal.methods import Auto
from quadcal.pipeline.feature_choice import has_other_tokens, may_have_features, with_features
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.kinds.base import TaskKind
from quadcal.pipeline.selection import draw_shots, group_problem, without
from quadcal.pipeline.specs import FitSpec, PromptRequest, ScoreSpec
from quadcal.task.dataset import input_keys
from quadcal.task.defaults import (
    default_demonstrations,
    default_fields,
    default_instruction,
    default_template,
)
from quadcal.task.descriptions import read_descriptions, with_guide, with_telling_words
from quadcal.task.features import TOKENS, learn_features
from quadcal.task.history import history_batch, with_history
from quadcal.task.labels import Labels, declared_labels, match_labels, out_of_scope_names
from quadcal.task.prompt import Prompt, Scoring, check_template
from quadcal.task.rows import (
    Row,
    field_names,
    ignored_text_notices,
    is_reserved,
    read_feature_rows,
    read_rows,
    require_labels,
)
from quadcal.task.slots import MAX_SLOT_CHARS, MAX_SLOTS, braced, can_be_slot, is_identifier, slots
from quadcal.task.task import DEFAULT_MAX_TOKENS, Task


def resolve_fit(request: FitSpec) -> tuple[Task, list[Row], list[Row], list[Notice]]:
    """Return the task, its examples in the seed's order, the rows that its prompt shows, and warnings.

    The examples include the history.
    """
    kind = KINDS[request.kind]
    _check_supported(request, kind)
    request = with_features(request, kind)
    spec, features = request.prompt, request.features or []
    given, past = kind.as_examples(request.examples, "examples"), kind.as_examples(request.history, "history")
    request = request.model_copy(update={"examples": [*given, *past]})
    precomputed = (bool(features) and spec.template is None and not spec.slots) or _is_precomputed(request)
    bare = None
    if not precomputed:
        bare = _bare_prompt(spec, [*request.examples, *(spec.demonstrations or [])], kind, request.scoring)
    if bare and (both := [name for name in bare.template_fields if name in features]):
        raise InvalidInput(
            "invalid_request", f"{listed(map(quoted, both))} cannot be both text and a feature."
        )
    template_fields = [*(bare.template_fields if bare else []), *features]
    fields = [*(bare.fields if bare else []), *features]
    read: Callable[..., list[Row]] = read_feature_rows if precomputed and features else read_rows
    rows = read(given, template_fields if spec.shots or spec.defaults else fields, "examples")
    if spec.shots or spec.demonstrations:
        kind.require("demonstrations", "one answer for each input")
    demonstrations = _demonstrations(spec, template_fields)
    notices = _key_notices(request, template_fields if bare else [])
    if request.skip_unlabelled:
        rows, left_out = require_labels(rows, "A fit with skip_unlabelled", skip=True)
        notices += left_out

    history, left_out = require_labels(read(past, fields, "history"), "History", skip=True)
    history = [replace(row, batch=history_batch()) for row in history]

    labels, matched, merges = kind.resolve_labels(request, rows + history + demonstrations)
    rows, history = matched[: len(rows)], matched[len(rows) : len(rows) + len(history)]
    demonstrations, notices = matched[len(rows) + len(history) :], notices + left_out + merges

    outside = out_of_scope_names(request.out_of_scope)
    is_auto = (request.method or kind.default_method) == Auto.name
    from_names = is_auto and any(row.answer is None for row in rows)
    descriptions = None
    guesses = from_names or (is_auto and request.kind == "classification" and not precomputed)
    if request.descriptions or guesses:
        described = read_descriptions(request.descriptions or {}, labels | {name: [name] for name in outside})
        descriptions = {name: text for name, text in described.items() if name in labels}
        labels = labels if precomputed else with_telling_words(labels, descriptions)
    if marked := [row.where for row in demonstrations if row.label in outside]:
        raise InvalidInput("invalid_prompt", f"{marked[0]} is out of scope, so it can only be an example.")

    rows = shuffled(rows, request.seed)
    inside = [row for row in rows if row.label not in outside]
    # Labels are scarce in a fit from the labels' names, so none is spent on a demonstration.
    if spec.uses_default_demonstrations and not (precomputed or from_names):
        drawn = default_demonstrations(inside, labels, "clean" in kind.supports and spec.clean is not False)
    else:
        drawn = draw_shots(without(inside, demonstrations), spec.shots or 0, keep_each_label=bool(labels))
    demonstrations += drawn
    # The model has been told a demonstration's answer, so it says nothing about new texts.
    told = [_with_fields(row, fields) for row in demonstrations]
    kept = without([_with_fields(row, fields) for row in rows], told)
    if repeats := len(rows) - len(kept) - len(drawn):
        detail = (
            f"{repeats} examples repeat a demonstration, or nearly do, and were left out of the estimate set."
        )
        notices.append(Notice("demonstrations_in_examples", detail))
    if history := without(history, told):
        kept = shuffled(with_history(kept, history, input_keys(kept + history), outside), request.seed)
    if problem := group_problem(kept):
        notices.append(Notice("group_ignored", f"Folds do not follow group, because {problem}."))
        kept = [replace(row, group=None) for row in kept]

    # A multilabel task's prompt lists no labels, so that its features stay valid when they change.
    listed_labels = {} if "tags" in kind.supports else labels
    literal = "trim" not in kind.supports
    prompt = _prompt(spec, bare, listed_labels, demonstrations, literal) if bare else None
    allows_guide = spec.shots is None and spec.demonstrations is None and (is_auto or spec.uses_defaults)
    needs_guide = request.descriptions or labels.keys() - {row.label for row in drawn}
    if prompt and listed_labels and descriptions is not None and allows_guide and needs_guide:
        prompt = with_guide(prompt, labels, descriptions)
    if any(row.log_probs for row in kept) and (
        features or (may_have_features(request, kind) and has_other_tokens(kept, labels))
    ):
        features = [*features, TOKENS]
    if features and not prompt:  # With no text, nothing can be learned from a row that has no label.
        kept, left_out = require_labels(kept, "A fit on features", skip=True) if kept else ([], [])
        notices += left_out
    task = Task(
        kind=request.kind,
        labels=labels,
        prompt=prompt,
        scoring=request.scoring,
        max_tokens=request.max_tokens or DEFAULT_MAX_TOKENS,
        out_of_scope=outside,
        descriptions=descriptions,
        features=learn_features(features, kept),
    )
    # A demonstration that was given as such is no sample of traffic. A copy of one may have an ID of its own.
    shown = [row if row in drawn else replace(row, sampling="selected") for row in demonstrations]
    texts = {row.content for row in shown}
    copies = [row for row in rows if texts and row.content in texts and row not in drawn]
    return task, kept, copies + shown, notices


def resolve_score(request: ScoreSpec) -> tuple[Task, list[Row]]:
    spec = request.prompt
    if spec.shots:
        detail = "prompt.shots draws from examples, and /score has none."
        raise InvalidInput("invalid_prompt", detail, hint="Give prompt.demonstrations.")
    if not (labels := declared_labels(request.labels)):
        raise InvalidInput("invalid_labels", "labels is empty.", hint="Give at least one.")
    bare = _bare_prompt(
        spec, [*request.inputs, *(spec.demonstrations or [])], KINDS["classification"], request.scoring
    )
    demonstrations, _ = match_labels(_demonstrations(spec, bare.template_fields), labels)
    prompt = _prompt(spec, bare, labels, demonstrations, literal=True)
    task = Task(labels, prompt, scoring=request.scoring)
    rows = read_rows(request.inputs, task.fields, "inputs")
    if scored := [row.where for row in rows if row.log_probs is not None]:
        raise InvalidInput("invalid_row", f"{scored[0]} has log_probs, but /score takes text.")
    return task, rows


def _check_supported(request: FitSpec, kind: TaskKind) -> None:
    if request.labels is not None:
        kind.require("labels", "a fixed set of answers")
    if request.scoring != "sum":
        kind.require("scoring", "labels or choices to score")
    if request.max_tokens is not None:
        kind.require("max_tokens", "generated answers")
    if request.history:
        kind.require("history", "a fixed set of answers")
    if request.out_of_scope:
        kind.require("out_of_scope")
    for key in "trim", "clean":
        if getattr(request.prompt, key):
            kind.require(key)


def _is_precomputed(request: FitSpec) -> bool:
    scored = [row.get("log_probs") is not None for row in request.examples]
    if not any(scored):
        return False
    if not all(scored):
        problem = (
            f"examples[{scored.index(True)}] has log_probs, but examples[{scored.index(False)}] has none."
        )
        raise InvalidInput("mixed_examples", problem, hint="Give them for every example or for none.")
    KINDS[request.kind].require("log_probs")
    if request.prompt.shots or request.prompt.demonstrations:
        detail = "Examples with log_probs use no prompt."
        raise InvalidInput("invalid_prompt", detail, hint="Leave prompt out.")
    return True


def _bare_prompt(
    spec: PromptRequest, rows: Sequence[dict[str, object]], kind: TaskKind, scoring: Scoring
) -> Prompt:
    """Return a prompt that has only the template and its slots."""
    if invalid := [name for name in spec.slots or [] if not can_be_slot(name) or is_reserved(name)]:
        detail = f"prompt.slots has {listed(map(quoted, invalid))}. A slot's name cannot be a reserved one,"
        raise InvalidInput(
            "invalid_template",
            f"{detail} have braces or spaces around it, or pass {MAX_SLOT_CHARS} characters.",
        )
    if spec.template is None:
        declared = list(dict.fromkeys(spec.slots or default_fields(rows)))
        template = default_template(declared, kind.answer_heading, scoring)
    else:
        template, keys = spec.template, set(field_names(rows))
        declared = [name for name in braced(template) if name in keys] if spec.slots is None else spec.slots
    check_template(template, scoring, declared)
    names = slots(template, declared)
    if all(map(is_identifier, names)):
        return Prompt(template=template)
    if len(names) > MAX_SLOTS:
        detail = f"The template has {len(names)} fields; with such names, the limit is {MAX_SLOTS}."
        raise InvalidInput("over_limit", detail)
    return Prompt(template=template, slots=names)


def _prompt(
    spec: PromptRequest, bare: Prompt, labels: Labels, demonstrations: Sequence[Row], literal: bool
) -> Prompt:
    instruction = spec.instruction or ""
    if spec.uses_defaults and spec.instruction is None:
        instruction = default_instruction(labels)
    elif spec.uses_defaults and instruction and not spec.chat and not instruction.endswith("\n"):
        instruction += "\n\n"
    rows = [row.fields | {"label": row.label or ""} for row in demonstrations]
    return Prompt(
        instruction=instruction,
        template=bare.template,
        slots=bare.slots,
        separator=spec.separator,
        demonstrations=rows,
        chat=spec.chat,
        trim=not literal and spec.trim is not False,
        clean=not literal and spec.clean is not False,
    )


def _demonstrations(spec: PromptRequest, fields: Sequence[str]) -> list[Row]:
    rows = read_rows(spec.demonstrations or [], fields, "prompt.demonstrations")
    for row in rows:
        if row.label is None or row.log_probs is not None:
            raise InvalidInput(
                "invalid_prompt", f"{row.where} must have a label, and text rather than log_probs."
            )
    return rows


def _key_notices(request: FitSpec, used: Sequence[str]) -> list[Notice]:
    unused = [key for key in field_names(request.examples) if used and key not in used]
    notices = ignored_text_notices(request.examples, used)
    if unused and request.prompt.template is None:
        detail = f"The model does not see {listed(map(quoted, unused))}."
        notices.append(Notice("fields_ignored", detail, "To show it more, give prompt.template."))
    if used and "text" not in used and request.prompt.template is None and not request.prompt.slots:
        detail = f"No row has text, so the model sees {listed(map(quoted, used))}, and inputs need them too."
        notices.append(Notice("fields_guessed", detail, "To choose, give text_column or prompt.template."))
    if any(row.get("weight") is not None for row in request.examples):
        notices.append(Notice("weights_ignored", "Every example counts equally: weight is not used."))
    return notices


def _with_fields(row: Row, fields: Sequence[str]) -> Row:
    return replace(row, fields={name: row.fields[name] for name in fields})
