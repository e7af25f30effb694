"""Packs one stored version into a zip, and checks such a zip before it is stored elsewhere."""

import io
import zipfile

from numpy.lib import format as npy

from quadcal.calibrator import Calibrator
from quadcal.errors import Conflict, InvalidInput, QuadCalError, listed, quoted
from quadcal.limits import Limits
from quadcal.methods.blocks import TUNED, Blocks
from quadcal.registry.contents import FEATURES, ROWS, Contents
from quadcal.registry.format import FILE_NAMES, TRAINING_FILES, StoredVersion, calibrator_file, with_manifest
from quadcal.registry.manifest import Lineage, dump_lineage
from quadcal.registry.plain import check_claim
from quadcal.store.base import MANIFEST
from quadcal.student.cost import check_cost
from quadcal.task.task import LabelIds

_LOCAL_WARNINGS = "student_dropped", "not_activated", "feedback_skipped", "labels_added", "pool_not_used"


def pack(stored: StoredVersion, with_examples: bool) -> bytes:
    """Return the zip. The examples are left out if they are not wanted, or were erased from the store."""
    files = {name: stored.file(name) for name in stored.manifest["sha256"] if name not in TRAINING_FILES}
    if found := _examples(stored) if with_examples else None:
        files |= found[0].for_another_task({}).to_files(found[1])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in with_manifest(
            files, stored.manifest | {"lineage": dump_lineage(Lineage())}
        ).items():
            archive.writestr(name, content)
    return buffer.getvalue()


def unpack(content: bytes, limits: Limits) -> tuple[StoredVersion, Calibrator]:
    """Return the archive's version, and its calibrator. Any fault of the archive raises `InvalidInput`."""
    try:
        files = _members(content, limits)
        stored = StoredVersion("the archive", files.get)
        if strays := files.keys() ^ {MANIFEST, *stored.manifest["sha256"]}:
            raise ValueError(f"it differs from its manifest in {listed(map(quoted, sorted(strays)))}")
        for name in files.keys() - {MANIFEST}:
            stored.file(name)
        return stored, _consistent_calibrator(stored, files)
    except Conflict as error:
        if error.code == "format_too_new":
            raise InvalidInput(
                "invalid_archive", error.detail[0].upper() + error.detail[1:], hint=error.hint
            ) from None
        detail = f"Cannot read {error.params.get('file')} of the archive: {str(error.__cause__)[:300]}."
        raise InvalidInput("invalid_archive", detail, hint="Export the version again.") from None
    except QuadCalError:
        raise
    except Exception as error:  # A damaged archive can fail in any way.
        detail = f"The file is not a sound export of a version: {str(error)[:300]}."
        raise InvalidInput(
            "invalid_archive", detail, hint="Export it again, and send the zip as it is."
        ) from None


def imported_files(
    stored: StoredVersion, lineage: Lineage, calibrator: Calibrator | None, ids: LabelIds
) -> dict[str, bytes]:
    """Return an archive's files as those of a new version, whose labels get these `ids`."""
    files = {name: stored.file(name) for name in stored.manifest["sha256"] if name not in TRAINING_FILES}
    files |= calibrator_file(calibrator) if calibrator else {}
    if found := _examples(stored):
        files |= found[0].for_another_task(ids).to_files(found[1])
    # These are about what happened on the other server.
    warnings = [own for own in stored.manifest["warnings"] if own["code"] not in _LOCAL_WARNINGS]
    return with_manifest(files, stored.manifest | {"lineage": dump_lineage(lineage), "warnings": warnings})


def _examples(stored: StoredVersion) -> tuple[Contents, Blocks] | None:
    try:
        return stored.with_features()
    except Conflict as error:
        if error.code != "no_examples":
            raise
    return None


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
        check_cost(*student, len(stored.calibrator(with_student=False).task.text_fields))
    calibrator, summary = stored.calibrator(), stored.summary()
    if tuned := calibrator.tuned:
        check_cost(*tuned.files, len(calibrator.task.text_fields))
        if tuned.network.run([[""] * len(calibrator.task.text_fields)]).log_probs.size != len(summary.labels):
            raise ValueError("its fine-tuned encoder has other labels")
    elif TUNED in calibrator.blocks_read:
        raise ValueError("its fine-tuned encoder is missing")
    if (summary.kind, summary.labels) != (calibrator.task.kind, list(calibrator.task.labels)):
        raise ValueError("its manifest describes another calibrator")
    if not files.keys().isdisjoint(TRAINING_FILES):
        stored.file(ROWS)
        _check_arrays(files[FEATURES])
        contents, blocks = stored.with_features()
        contents.check(calibrator.task, blocks)
    return calibrator
