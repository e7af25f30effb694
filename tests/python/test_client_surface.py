"""Both clients cover the API, and their types say what its schemas say."""

import ast
import asyncio
import inspect
import re
import sys
import types
import typing
from collections import abc, defaultdict
from pathlib import Path

import httpx
import pytest

import quadcal
from quadcal import AsyncClient, Client, answers, errors
from quadcal.client import settings
from quadcal.client.routes import Routes
from tests import data
from tests.tiny import TICKETS

METHODS = {name for name in dir(Routes) if not name.startswith("_")}
# These map a type of keyword arguments to its request, and the keys that are arguments of their own.
REQUESTS = {
    settings.FitSettings: ("FitRequest", {"examples", "history"}),
    settings.RefitSettings: ("RefitRequest", {"examples", "history"}),
    settings.DistillSettings: ("DistillRequest", set()),
    settings.PredictSettings: ("PredictRequest", {"task_id", "inputs"}),
    settings.ScoreSettings: ("ScoreRequest", {"labels", "inputs"}),
    settings.EvaluateSettings: ("EvaluateRequest", {"examples"}),
    settings.FeedbackSettings: ("FeedbackRequest", {"examples"}),
    settings.PoolSettings: ("PoolRequest", {"inputs"}),
    settings.SuggestSettings: ("SuggestRequest", {"inputs"}),
    settings.LabellingSettings: ("LabellingRequest", set()),
    settings.Prompt: ("PromptRequest", set()),
    settings.PromptChange: ("PromptChange", set()),
}
JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", types.NoneType: "null"}


@pytest.fixture(scope="module")
def document(api):
    return api.get("/openapi.json").json()


def values_of_hint(hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return set().union(*map(values_of_hint, arguments))
    if origin is typing.Literal:
        return set(map(repr, arguments))
    return {JSON_TYPES.get(hint) or ("array" if origin is abc.Sequence else "object")}


def values_of_schema(schema):
    if "anyOf" in schema:
        return set().union(*map(values_of_schema, schema["anyOf"]))
    return set(map(repr, schema["enum"])) if "enum" in schema else {schema.get("type", "object")}


def test_the_typed_arguments_are_the_keys_of_the_requests(document):
    file_keys = {*settings.FileSettings.__annotations__, "note"}
    for kind, (name, positional) in REQUESTS.items():
        schemas = document["components"]["schemas"][name]["properties"]
        expected = {key: values_of_schema(own) for key, own in schemas.items() if key not in positional}
        if "out_of_scope" in expected:
            expected["out_of_scope"].add("string")  # The client puts a single label in a list.
        hints = typing.get_type_hints(kind)
        assert {key: values_of_hint(hints[key]) for key in hints.keys() - file_keys} == expected, name
    form = document["paths"]["/files"]["post"]["requestBody"]["content"]["multipart/form-data"]["schema"]
    assert set(settings.PreviewSettings.__annotations__) == set(form["properties"]) - {"file", "config"}


def test_the_answers_have_no_key_that_the_api_lacks(document):
    renamed = {"Calibrator": "CalibratorInfo", "Predictions": "PredictResponse", "Scores": "ScoreResponse"}
    renamed["Student"] = "StudentInfo"
    kinds = {name: own for name, own in vars(answers).items() if typing.is_typeddict(own) and name[0] != "_"}
    for name, kind in kinds.items():
        schema = document["components"]["schemas"][renamed.get(name, name)]
        assert set(kind.__annotations__) <= set(schema["properties"]), name
    assert len(kinds) > 15


def test_both_clients_have_the_same_methods():
    assert {name for name in vars(Client) if not name.startswith("_")} == METHODS | {"close"}
    for name in METHODS:
        blocking, waiting = getattr(Client, name), getattr(AsyncClient, name)
        assert inspect.signature(blocking) == inspect.signature(waiting)
        assert (blocking.__name__, bool(blocking.__doc__)) == (name, True)
        assert [inspect.iscoroutinefunction(own) for own in (blocking, waiting)] == [False, True]


def test_the_shared_source_imports_only_httpx_and_itself():
    source = Path(quadcal.__file__).parent
    imported = set()
    for path in (
        *source.glob("client/**/*.py"),
        source / "answers.py",
        source / "bare_scores.py",
        source / "errors.py",
    ):
        depth = len(path.relative_to(source).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level in (0, depth):
                imported.add("." * bool(node.level) + str(node.module).partition(".")[0])
    # It does without pydantic_core, as the check of the installed client shows.
    needed = imported - sys.stdlib_module_names - {"pydantic_core"}
    assert needed == {"httpx", ".answers", ".bare_scores", ".errors"}


class Recording(httpx.AsyncHTTPTransport):
    def __init__(self):
        super().__init__()
        self.requests = []

    async def handle_async_request(self, request):
        self.requests.append(request)
        return await super().handle_async_request(request)


async def call_everything(client, folder):
    rows = [{"text": row["text"], "label": "ab"[n % 2]} for n, row in enumerate(TICKETS[:12])]
    (file := folder / "rows.csv").write_text("Note,label\nHello,a\n")
    assert ((await client.health())["status"], bool((await client.ready())["model"])) == ("ok", True)
    assert "quadcal_requests_total" in await client.metrics()
    assert "bc" in [each["name"] for each in await client.methods()]
    assert (await client.preview(file, text_column="Note"))["rows"] == [{"Note": "Hello", "label": "a"}]
    assert (await client.dry_run(rows))["label_words"] == {"a": ["a"], "b": ["b"]}
    assert (await client.fit(rows, task_id="all", method="bc", prompt={"shots": 2}, note="n"))[
        "n_examples"
    ] == 10
    [job] = await client.jobs("all")
    with pytest.raises(errors.Conflict):
        await client.cancel(job["id"])
    assert sorted(await client.examples("all", flat=True), key=str) == sorted(rows, key=str)
    [first, *_] = await client.examples("all")
    assert await client.examples("all", 1, rows=[first["row"]]) == [first]
    assert len((await client.plane("all", 1))["points"]) == 10

    assert await client.set_logging("all", 0.0, 7, note="n") == await client.logging("all")
    assert ((await client.live("all"))["n_rows"], (await client.key())["role"]) == (0, "admin")
    predicted, [[best]] = await asyncio.gather(client.predict("all", "Hi"), client.classify("all", "Hi", 1))
    assert predicted["predictions"][0]["label"] == best["label"]
    assert len((await client.score(["a", "b"], ["x", "y", "z"], batch_rows=2))["log_probs"]) == 3
    assert (await client.evaluate("all", file))["report"]["n_rows"] == 1
    assert (await client.estimate("all", ["x", "y", "z"]))["n_rows"] == 3
    assert (await client.drift("all", version=1, hours=1))["n_predictions"] == 2

    await client.feedback("all", [{"text": text, "label": "a"} for text in ("one", "two")])
    one, two = await client.feedback_rows("all")
    await client.remove_feedback("all", one["row"], note="n")
    assert (await client.feedback_rows("all"), (await client.feedback_status("all", 1))["pending"]) == (
        [two],
        1,
    )
    await client.clear_feedback("all", note="n")
    assert (await client.add_to_pool("all", ["p", "q", "p"]))["duplicates"] == 1
    assert (await client.pool("all", cursor=1, limit=1))["items"][0]["fields"] == {"text": "q"}
    assert len(await client.suggest("all", count=1)) == 1
    assert len((await client.to_label("all", count=1))["items"]) == 1
    answers = await client.ask("Hi", {"all": {"type": "choice", "criteria": {"a": None, "b": None}}})
    assert (answers["all"]["source"], len(await client.question_models())) == ("task", 1)
    with pytest.raises(errors.InvalidInput, match="pool has 2"):
        await client.distill("all", note="n")
    with pytest.raises(errors.Conflict, match="no student"):
        await client.export_onnx("all", 1)
    await client.clear_pool("all", note="n")

    exported = await client.export_version("all", 1, examples=False)
    assert (await client.import_version("all", exported, activate=False, note="n"))["active"] is False
    (folder / "all.zip").write_bytes(exported)
    assert (await client.import_version("all", folder / "all.zip"))["version"] == 3
    assert (await client.refit("all", version=1, relabel={"a": "z"}, note="n"))["version"] == 4
    assert (await client.interface("all", 4))["labels"] == (await client.get("all"))["labels"] == ["z", "b"]
    await client.activate("all", 3, expected=4, note="n")
    await client.delete_version("all", 2, note="n")
    assert (await client.prune("all", 1, note="n"), (await client.get("all", 3))["active"]) == ([1], True)
    assert [each["version"] for each in await client.versions("all")] == [3, 4]
    assert (await client.erase("all", texts="Never sent", note="n"))["rows"] == 0
    await client.delete("all", note="n")
    notes = {each["action"]: each["note"] for each in reversed(await client.events("all"))}
    assert (len(notes), set(notes.values())) == (10, {"n"})
    assert "all" not in [each["task_id"] for each in await client.calibrators()]


def test_every_route_and_query_parameter_is_covered(api, document, tmp_path):
    async def run():
        async with AsyncClient(str(api.base_url), transport=transport) as client:
            await call_everything(client, tmp_path)

    transport, used = Recording(), defaultdict(set)
    asyncio.run(run())
    for request in transport.requests:
        [path] = (
            own for own in document["paths"] if re.fullmatch(re.sub("{.*?}", "[^/]+", own), request.url.path)
        )
        used[request.method, path] |= set(request.url.params)
    paging = {"cursor", "limit"}
    assert {route: names - paging for route, names in used.items()} == {
        (verb.upper(), path): {own["name"] for own in operation.get("parameters", ()) if own["in"] == "query"}
        - paging
        for path, operations in document["paths"].items()
        for verb, operation in operations.items()
    }


def test_waiting_leaves_the_event_loop_free_and_the_blocking_client_works_inside_one(api):
    def refuse_once(request):
        events.append("request")
        return httpx.Response(429) if len(events) == 1 else httpx.Response(200, json={"status": "ok"})

    async def other_work():
        events.append("other")
        with Client(str(api.base_url)) as client:
            return client.dry_run(data.rows([2, 2]))["n_examples"]

    async def run():
        async with AsyncClient(str(api.base_url), transport=httpx.MockTransport(refuse_once)) as client:
            return await asyncio.gather(client.health(), other_work())

    events = []
    assert (asyncio.run(run()), events) == ([{"status": "ok"}, 4], ["request", "other", "request"])
