"""The environment, CPU cores and lifetime of the Python processes that microbench starts."""

import multiprocessing
import os
import sys
import threading


def child_environment() -> dict[str, str]:
    """Return an environment in which a child imports what this process does, even from an uninstalled checkout."""
    search_path = map(os.path.abspath, sys.path)
    return {**os.environ, "PYTHONPATH": os.pathsep.join(dict.fromkeys(search_path))}


def usable_cores() -> int:
    """Count the cores that this process may use. A job or a container may have far fewer than the machine."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def exit_with_parent() -> None:
    """Make this process exit when its parent does. Otherwise a pool's worker would outlive a killed parent."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
