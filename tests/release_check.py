"""`make release-check`: fails if a probe is stale or unrecorded, and completes the note that ships with a release."""

import sys
import tempfile

from microbench.catalog import staleness
from microbench.catalog.checking import Checking
from microbench.catalog.code_hash_writer import CodeHashWriter
from microbench.catalog.contracts import planned_codes
from microbench.catalog.discovery import Catalog
from microbench.core.device import COMPILED_ARCHITECTURES
from microbench.store.folder import Store
from microbench.toolchain import nvrtc
from microbench.toolchain.source import Library, source_id
from tests import outdated


def is_noted(entry, arch):
    """By this NVRTC, or by Numba for its kernels."""
    note, release = staleness.note_on(entry.folder), "NVRTC {}.{}.".format(*nvrtc.version())
    codes = (code for _, code in planned_codes(entry, arch) if not isinstance(code, Library))
    noted = (note.codes(source_id(code.source_hash(comments=False), code.contracts), arch) for code in codes)
    return all(any(name.startswith((release, "numba")) for name in compilers) for compilers in noted)


def main():
    outdated.use_the_tests_cache()
    entries, notes = Catalog().select(), CodeHashWriter(extend_tracked=True)
    with tempfile.TemporaryDirectory() as folder:
        print("Compiling every probe for its recorded target")
        repeats = outdated.unpack_repeats(folder)
        outcomes = Checking(entries, Store(folder), notes).outcomes()
        faults = [f"{each.probe}: {each.proof.reason}" for each in outcomes if each.proof.outcome == "failed"]
        changed = notes.save()
        faults += map(str, outdated.outdated_recordings(repeats))
    if not faults:
        # Users' own recordings are of other cards too, and only the note tells them that those are still current.
        for arch in COMPILED_ARCHITECTURES:
            for entry in (entry for entry in entries if not is_noted(entry, arch)):
                print(f"Noting {entry.id} for sm_{arch}")
                notes.add(entry, arch)
        changed = [*changed, *notes.save()]
    for path in {path for path in changed if path.parent == entries[0].folder}:
        print(f"Updated {path}. Commit it.")
    if faults:
        sys.exit("\n".join([*faults, "Not ready for a release. CONTRIBUTING.md says how to renew recordings."]))
    print(f"All {len(entries)} probes are recorded and current.")


if __name__ == "__main__":
    main()
