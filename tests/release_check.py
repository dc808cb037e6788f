"""`make release-check` fails if a probe is stale or unrecorded, and completes the shipped code hash table."""

import sys
import tempfile

from microbench.catalog import staleness
from microbench.catalog.checking import ProbeChecker
from microbench.catalog.code_hash_writer import CodeHashWriter
from microbench.catalog.contracts import planned_codes
from microbench.catalog.discovery import Catalog
from microbench.core.device import COMPILED_ARCHITECTURES
from microbench.store.folder import Store
from microbench.toolchain import nvrtc
from microbench.toolchain.source import Library, source_id
from tests import outdated


def has_hashes(probe_file, arch):
    """Return whether the table has the probe's hashes from this NVRTC release, or from Numba for its kernels."""
    table = staleness.code_hash_table(probe_file.folder)
    release = "NVRTC {}.{}.".format(*nvrtc.version())
    codes = (code for _, code in planned_codes(probe_file, arch) if not isinstance(code, Library))
    recorded = (table.codes(source_id(code.source_hash(comments=False), code.contracts), arch) for code in codes)
    return all(any(name.startswith((release, "numba")) for name in compilers) for compilers in recorded)


def main():
    outdated.use_the_tests_cache()
    probe_files = Catalog().select()
    writer = CodeHashWriter(extend_tracked=True)
    with tempfile.TemporaryDirectory() as folder:
        print("Compiling every probe for its recorded target")
        repeats = outdated.unpack_repeats(folder)
        outcomes = ProbeChecker(probe_files, Store(folder), writer).outcomes()
        faults = [
            f"{checked.probe}: {checked.proof.reason}" for checked in outcomes if checked.proof.outcome == "failed"
        ]
        changed = writer.save()
        faults += map(str, outdated.outdated_recordings(repeats))
    if not faults:
        # Users' own recordings are of other cards too, and only the table shows that those are still current.
        for arch in COMPILED_ARCHITECTURES:
            for probe_file in (probe_file for probe_file in probe_files if not has_hashes(probe_file, arch)):
                print(f"Recording the hashes of {probe_file.id} for sm_{arch}")
                writer.add(probe_file, arch)
        changed = [*changed, *writer.save()]
    for path in {path for path in changed if path.parent == probe_files[0].folder}:
        print(f"Updated {path}. Commit it.")
    if faults:
        sys.exit("\n".join([*faults, "Not ready for a release. CONTRIBUTING.md says how to record them again."]))
    print(f"All {len(probe_files)} probes are recorded and current.")


if __name__ == "__main__":
    main()
