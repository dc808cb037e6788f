"""What the Python processes that microbench starts have to work with."""

import multiprocessing
import os
import sys
import threading


def child_environment() -> dict[str, str]:
    """The child imports what this process imports, from a bare checkout too, whatever its working folder."""
    search_path = map(os.path.abspath, sys.path)
    return {**os.environ, "PYTHONPATH": os.pathsep.join(dict.fromkeys(search_path))}


def usable_cores() -> int:
    """A job or a container may have far fewer than the machine."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def exit_with_parent() -> None:
    """For a pool's worker, which would wait for ever for a parent that was killed."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
