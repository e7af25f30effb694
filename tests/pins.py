"""`make pins`: the pinned packages install from wheels alone on every platform and Python that we support."""

import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from itertools import product

import pytest
from packaging import tags
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from tests.programs import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PINS = {
    canonicalize_name(name): Version(version)
    for name, _, version in (
        line.partition("==") for line in (ROOT / "constraints.txt").read_text().splitlines()
    )
    if version
}
# torch's CUDA build names its own libraries, and a virtual environment may bring its own setuptools.
UNPINNED = ("quadcal", "nvidia-", "cuda-", "triton", "setuptools")
PYTHONS = [(3, minor) for minor in range(11, 15)]

# Older releases of pip warn of their own use of pkg_resources.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def manylinux(machine):
    """glibc 2.28 is the oldest that torch runs on."""
    versions = [*(f"_2_{minor}" for minor in range(28, 4, -1)), "2014", "2010", "1"]
    return [f"manylinux{version}_{machine}" for version in versions]


PLATFORMS = {
    ("Linux", "x86_64"): manylinux("x86_64"),
    ("Linux", "aarch64"): manylinux("aarch64"),
    ("Darwin", "arm64"): list(tags.mac_platforms((14, 0), "arm64")),
}


@pytest.fixture(scope="module")
def wheels():
    """The tags and the Pythons of each pin's wheels, from the indexes that pip is set to use.

    pip's command line would read every package's page again for each target, and from some indexes
    would download every wheel too. Its own session reads each page once.
    """
    from pip._internal.commands import create_command
    from pip._internal.index.collector import LinkCollector, parse_links
    from pip._internal.models.link import Link

    def find(name):
        found = []
        for url in collector.search_scope.get_index_urls_locations(name):
            page = collector.fetch_response(Link(url)) if url.startswith("http") else None
            for link in parse_links(page) if page else ():
                with suppress(InvalidWheelFilename):
                    _, version, _, its_tags = parse_wheel_filename(link.filename)
                    if version == PINS[name]:
                        found.append((its_tags, SpecifierSet(link.requires_python or "")))
        return found

    command = create_command("index")
    options, _ = command.parse_args([])
    with command._build_session(options) as session, ThreadPoolExecutor(4) as pool:
        collector = LinkCollector.create(session, options)
        return dict(zip(PINS, pool.map(find, PINS)))


def requirements(markers):
    """Yield all that `.[dev]` requires on a target, by the metadata of the installed packages."""
    extras = PROJECT["optional-dependencies"].values()
    waiting = [(line, "") for lines in (PROJECT["dependencies"], *extras) for line in lines]
    seen = set()
    while waiting:
        line, extra = waiting.pop()
        needed = Requirement(line)
        name = canonicalize_name(needed.name)
        if name.startswith(UNPINNED) or (
            needed.marker and not needed.marker.evaluate(markers | {"extra": extra})
        ):
            continue
        yield name, needed.specifier
        for own in {"", *needed.extras}:
            if (name, own) not in seen:
                seen.add((name, own))
                with suppress(metadata.PackageNotFoundError):
                    waiting += [(each, own) for each in metadata.requires(name) or ()]


@pytest.mark.parametrize(("platform", "python"), list(product(PLATFORMS, PYTHONS)), ids=str)
def test_every_requirement_is_pinned_and_has_a_wheel(wheels, platform, python):
    (system, machine), version = platform, "{}.{}".format(*python)
    markers = {"platform_system": system, "sys_platform": system.lower(), "platform_machine": machine}
    markers |= {"python_version": version, "python_full_version": f"{version}.9"}
    needed = list(requirements(markers))
    assert {name for name, allowed in needed if name not in PINS or PINS[name] not in allowed} == set()

    short = f"cp{version.replace('.', '')}"
    supported = {
        *tags.cpython_tags(python, [short], PLATFORMS[platform]),
        *tags.compatible_tags(python, short, PLATFORMS[platform]),
    }
    assert {
        name
        for name, _ in needed
        if not any(own & supported and f"{version}.9" in pythons for own, pythons in wheels[name])
    } == set()
