"""Packs one stored version into a zip, and checks such a zip before it is stored elsewhere."""

import io
import json
import zipfile

from numpy.lib import format as npy

from quadcal.calibrator import Calibrator
from quadcal.errors import Conflict, InvalidInput, QuadCalError, listed, quoted
from quadcal.limits import Limits
from quadcal.registry.format import FILE_NAMES, TRAINING_FILES, Lineage, StoredVersion, dump_lineage
from quadcal.registry.plain import check_claim
from quadcal.store.base import MANIFEST
from quadcal.student.cost import check_cost


def pack(stored: StoredVersion, with_examples: bool) -> bytes:
    """Return the zip. The examples are left out if they are not wanted, or were erased from the store."""
    left_out = () if with_examples and stored.has_examples() else TRAINING_FILES
    names = [name for name in stored.manifest["sha256"] if name not in left_out]
    checksums = {name: stored.manifest["sha256"][name] for name in names}
    manifest = stored.manifest | {"sha256": checksums, "lineage": dump_lineage(Lineage())}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(MANIFEST, json.dumps(manifest))
        for name in names:
            archive.writestr(name, stored.file(name))
    return buffer.getvalue()


def unpack(content: bytes, limits: Limits) -> tuple[dict[str, bytes], Calibrator]:
    """Return the files to store, and their calibrator. Any fault of the archive raises `InvalidInput`."""
    try:
        files = _members(content, limits)
        stored = StoredVersion("the archive", files.get)
        if strays := files.keys() ^ {MANIFEST, *stored.manifest["sha256"]}:
            raise ValueError(f"it differs from its manifest in {listed(map(quoted, sorted(strays)))}")
        for name in files.keys() - {MANIFEST}:
            stored.file(name)
        return files, _consistent_calibrator(stored, files)
    except Conflict as error:
        if error.code == "format_too_new":
            raise InvalidInput("invalid_archive", error.detail[0].upper() + error.detail[1:]) from None
        detail = f"{error.detail.partition(':')[0]}: {str(error.__cause__)[:300]}."
        raise InvalidInput("invalid_archive", detail + " Export the version again.") from None
    except QuadCalError:
        raise
    except Exception as error:  # A damaged archive can fail in any way.
        detail = f"The file is not a sound export of a version: {str(error)[:300]}."
        raise InvalidInput(
            "invalid_archive", detail + " Export it again, and send the zip as it is."
        ) from None


def with_lineage(files: dict[str, bytes], activation_count: int | None) -> dict[str, bytes]:
    """Return the files as those of a new version, which becomes active unless the count is None."""
    manifest = json.loads(files[MANIFEST]) | {"lineage": dump_lineage(Lineage(activation_count))}
    return files | {MANIFEST: json.dumps(manifest).encode()}


def has_examples(files: dict[str, bytes]) -> bool:
    return not files.keys().isdisjoint(TRAINING_FILES)


def _members(content: bytes, limits: Limits) -> dict[str, bytes]:
    with _opened(content, limits) as archive:

        def read(name: str) -> bytes:
            # Reading to the end would first decompress all that a member holds, whatever size it claims.
            return archive.open(name).read(archive.getinfo(name).file_size + 1)

        if strays := [name for name in archive.namelist() if name not in (MANIFEST, *FILE_NAMES)]:
            # A later release may add files, and then the format is the better explanation.
            if MANIFEST in archive.namelist():
                StoredVersion("the archive", read)
            raise ValueError(f"it holds {listed(map(quoted, strays), 3)}")
        if MANIFEST not in archive.namelist():
            raise ValueError(f"it has no {MANIFEST}")
        return {name: read(name) for name in set(archive.namelist())}


def _opened(content: bytes, limits: Limits) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(content))
    # Python bounds the output of no other method while it decompresses.
    if any(
        member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        for member in archive.infolist()
    ):
        raise ValueError("it uses a compression method other than deflate")
    megabytes = -(-sum(member.file_size for member in archive.infolist()) // 2**20)
    limits.check("max_import_mb", megabytes, "The archive unpacks to {} MB")
    return archive


def _check_arrays(content: bytes) -> None:
    """Check the headers in a zip of arrays, because NumPy allocates whatever they claim."""
    members = (archive := zipfile.ZipFile(io.BytesIO(content))).infolist()
    if any(each.compress_type for each in members) or sum(each.file_size for each in members) > len(content):
        raise ValueError("its features are compressed, or claim more than the file holds")
    for member in members:
        with archive.open(member) as file:
            if npy.read_magic(file) != (1, 0):
                raise ValueError("its features are not plain arrays")
            shape, _, dtype = npy.read_array_header_1_0(file)
            check_claim(shape, dtype, member.file_size - file.tell())


def _consistent_calibrator(stored: StoredVersion, files: dict[str, bytes]) -> Calibrator:
    if student := stored.student_files():  # Loading a graph already runs it.
        check_cost(*student, len(stored.calibrator(with_student=False).task.fields))
    calibrator, summary = stored.calibrator(), stored.summary()
    if (summary.kind, summary.labels) != (calibrator.task.kind, list(calibrator.task.labels)):
        raise ValueError("its manifest describes another calibrator")
    if has_examples(files):
        stored.file(TRAINING_FILES[0])
        _check_arrays(files[TRAINING_FILES[1]])
        training = stored.training_set()
        if any(len(block) != len(training.rows) for block in training.blocks.values()):
            raise ValueError("its examples and their features differ in number")
    return calibrator
