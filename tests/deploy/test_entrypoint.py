"""The worker's entry point makes the image's models visible, whatever is mounted on its cache."""

import shutil
import subprocess
import sys

import pytest

from tests.programs import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs GNU find")
SNAPSHOT = "hub/models--a--b/snapshots/1"


@pytest.fixture
def included(tmp_path):
    (folder := tmp_path / "included_models" / SNAPSHOT).mkdir(parents=True)
    (folder / "../../blob").write_text("weights")
    (folder / "model.safetensors").symlink_to("../../blob")
    (folder / "a config.json").write_text("included")
    return tmp_path / "included_models"


def read(included, cache):
    """The model's files, as a command finds them."""
    script = (ROOT / "docker/worker-entrypoint.sh").read_text().replace("/included_models", str(included))
    command = ["sh", "-c", script, "entrypoint", "sh", "-c", f'cat "$HF_HOME/{SNAPSHOT}"/*']
    return subprocess.check_output(command, env={"HF_HOME": str(cache)}, text=True)


def test_an_empty_volume_gets_the_models_at_every_start(included, tmp_path):
    assert [read(included, tmp_path / "volume") for _ in range(2)] == ["includedweights"] * 2


def test_a_used_volume_keeps_its_files_and_loses_only_dead_links(included, tmp_path):
    (own := tmp_path / "volume" / SNAPSHOT).mkdir(parents=True)
    (own / "a config.json").write_text("downloaded")
    assert read(included, tmp_path / "volume") == "downloadedweights"
    shutil.rmtree(included / "hub")
    assert read(included, tmp_path / "volume") == "downloaded"


def test_with_no_cache_to_write_the_models_are_read_where_they_are(included, tmp_path):
    (tmp_path / "file").touch()
    assert read(included, tmp_path / "file/cache") == "includedweights"
