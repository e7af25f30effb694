"""Lists everything that a user's program can depend on, one fact on each line.

At a release, `python -m tests.release.surface > tests/release/released.txt` records the facts whose names
the manual shows.
"""

import inspect
import re
import tempfile
from pathlib import Path

import typer

import quadcal
from quadcal import answers, errors, methods
from quadcal.cli.main import app
from tests.programs import ROOT
from tests.servers import running_api


def http_surface(document):
    request_schemas = set()
    for path, operations in document["paths"].items():
        for verb, operation in operations.items():
            route = f"{verb.upper()} {path}"
            parameters = operation.get("parameters", [])
            yield f"{route} requires {sorted(each['name'] for each in parameters if each.get('required'))}"
            for each in parameters:
                yield from _schema(f"{route} {each['in']} {each['name']}", each["schema"])
            for media_type, body in operation.get("requestBody", {}).get("content", {}).items():
                yield from _schema(f"{route} takes {media_type}", body["schema"])
                request_schemas.add(body["schema"].get("$ref", "").rpartition("/")[2])
            for status, response in operation["responses"].items():
                for body in response.get("content", {}).values():
                    yield from _schema(f"{route} {status}" if status.isdecimal() else "error", body["schema"])
    for name, schema in document["components"]["schemas"].items():
        yield from _schema(name, schema)
        if name in request_schemas:
            yield f"{name} requires {sorted(schema.get('required', []))}"


def _schema(where, schema):
    if "$ref" in schema or "type" in schema:
        yield f"{where}: {schema.get('$ref', '').rpartition('/')[2] or schema['type']}"
    if schema.get("default") not in (None, ""):
        yield f"{where} defaults to {schema['default']!r}"
    for value in schema.get("enum", []):
        yield f"{where} may be {value!r}"
    for alternative in schema.get("anyOf", []):
        yield from _schema(where, alternative)
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            yield from _schema(f"{where}[]", schema[key])
    for name, field in schema.get("properties", {}).items():
        yield f"{where}.{name}"
        yield from _schema(f"{where}.{name}", field)


def command_surface(command, title="quadcal"):
    yield f"{title} requires {sorted(each.opts[0] for each in command.params if each.required)}"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for position, each in enumerate(arguments):
        yield f"{title} argument {position} is {each.name}"
    for each in command.params:
        for name in [*each.opts, each.envvar] if each not in arguments else []:
            yield f"{title} {name}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from command_surface(subcommand, f"{title} {name}")


def python_surface(title, value):
    yield title
    if inspect.isclass(value):
        yield from (f"{title} is a {base.__name__}" for base in value.__mro__[1:] if _is_exported(base))
        ours = [base for base in value.__mro__ if base.__module__.startswith(("quadcal", __package__))]
        for name in {name for base in ours for name in [*vars(base), *inspect.get_annotations(base)]}:
            if name in ("__init__", "__enter__") or not name.startswith("_"):
                yield from python_surface(f"{title}.{name}", getattr(value, name, None))
    elif inspect.isfunction(value) or inspect.ismethod(value):
        parameters = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
        named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        yield f"{title} requires {[each.name for each in named if each.default is each.empty]}"
        for position, each in enumerate(parameters):
            place = position if each.kind == each.POSITIONAL_OR_KEYWORD else each.kind.description
            default = "" if each.default is each.empty else f" = {each.default!r}"
            for shown in {default, ""}:  # A caller may still pass a parameter that has gained a default.
                yield f"{title}({place}: {each.name if each in named else '*'}{shown})"


def _is_exported(base):
    return base.__module__ in ("quadcal.errors", "builtins") and base is not object


def surface():
    with tempfile.TemporaryDirectory() as folder, running_api(Path(folder)) as client:
        facts = set(http_surface(client.get("/openapi.json").json()))
        for method in client.get("/methods").json()["items"]:
            facts.update(f"method {method['name']} fits {kind}" for kind in method["kinds"])
            facts.update(_schema(f"method {method['name']}", {"properties": method["options"]}))
    facts.update(command_surface(typer.main.get_command(app)))
    for module in (quadcal, methods, errors, answers):
        defined = [n for n, own in vars(module).items() if getattr(own, "__module__", "") == module.__name__]
        for name in getattr(module, "__all__", [name for name in defined if not name.startswith("_")]):
            facts.update(python_surface(f"{module.__name__}.{name}", getattr(module, name)))
    return facts


def documented(facts, manual):
    """The facts whose names all occur in the code that the manual shows."""
    shown = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL)).lower()))
    flags = set(re.findall(r"--[\w-]+", manual))

    def is_shown(fact):
        subject = re.split(r": |\(| requires | defaults to | may be | is | fits ", fact)[0]
        if fact.startswith("quadcal "):  # The manual says that each flag is also an environment variable.
            name = subject.split()[-1].replace("QUADCAL_", "--").lower().replace("_", "-")
            return name in flags or not name.startswith("--")
        if fact.startswith("quadcal.methods."):  # It shows them as scikit-learn's classifiers.
            return bool(re.fullmatch(r"quadcal\.methods\.\w+(\.(__init__|fit|predict\w*))?", subject))
        if re.match(r"quadcal\.errors\.([a-z]|Notice)", fact):  # It shows only the exceptions.
            return False
        if fact.startswith("quadcal."):
            # The manual introduces the errors and the answers as modules, without naming each class.
            names = re.sub(r"^quadcal\.(errors|answers)\.[A-Z]\w*", "", subject).split(".")
        else:  # The first part names a route or a schema, and the others are keys.
            names = subject.replace("[]", "").split(".")[1:]
        return all(name.lower() in shown for name in names if name and not name.startswith("__"))

    return set(filter(is_shown, facts))


if __name__ == "__main__":
    pages = [ROOT / "README.md", *(page for page in ROOT.glob("docs/*.md") if page.stem != "architecture")]
    print("\n".join(sorted(documented(surface(), "\n".join(page.read_text() for page in pages)))))
