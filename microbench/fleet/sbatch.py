"""The sbatch options of a fleet's jobs, and an environment that cannot override them.

The options go into the batch script, and sbatch(1) lets an environment variable override any option there.
"""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from microbench.core.environment import child_environment
from microbench.core.errors import MicrobenchError
from microbench.fleet.node import VISIBLE_DEVICES

_REFUSED = {
    **dict.fromkeys(
        ("array", "gres", "job-name", "nodelist", "nodes", "output", "partition", "signal"),
        "`fleet run` sets it itself. Leave it out; see --help",
    ),
    **dict.fromkeys(
        ("help", "parsable", "quiet", "test-only", "usage", "version", "wait", "wrap"),
        "sbatch must queue the job and answer as usual. Leave it out",
    ),
    "clusters": "sinfo and squeue would still ask this cluster. Set SLURM_CLUSTERS, which all three read",
}
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")  # mutually exclusive
_JOB_VARIABLE = re.compile(r"SLURM_(?!CONF|CLUSTERS)")
# SBATCH_* variables, without the prefix, for options that every job sets itself.
_OVERRIDDEN = re.compile(
    r"ARRAY_INX|CLUSTERS|ERROR|EXCLUSIVE|GPUS.*|GRES.*|JOB_NAME|MEM_PER_.*|(NO_)?REQUEUE|OUTPUT|PARTITION|SIGNAL"
    r"|TIMELIMIT|WAIT"
)
# The variables whose name is not SBATCH_ followed by the option's name.
_OPTION_OF = {
    "SBATCH_DEBUG": "verbose",
    "SBATCH_REQ_SWITCH": "switches",
    "SBATCH_WAIT4SWITCH": "switches",
    "SLURM_HINT": "hint",
}


def parse_options(given: Sequence[str]) -> dict[str, str]:
    options = {}
    for text in filter(str.strip, given):
        if not (match := re.fullmatch(r"(?:--)?([a-z][a-z-]+)(?:=([^\r\n]+))?", text.strip())):
            raise MicrobenchError(f"--sbatch {text!r} is not a long option of sbatch. Write it like account=ops.")
        name, value = match.groups(default="")
        options[name] = value
    require_usable(options)
    return options


def require_usable(options: Mapping[str, str]) -> None:
    for name in options:
        for refused, remedy in _REFUSED.items():
            if refused.startswith(name):  # sbatch accepts any abbreviation
                raise MicrobenchError(
                    f"--sbatch cannot take {refused}: {remedy}. A new --sbatch replaces a folder's stored options."
                )


def with_defaults(options: Mapping[str, str]) -> dict[str, str]:
    """Add the default options: the whole node, all its memory, and a requeue after pre-emption."""
    defaults = {"exclusive": ""}
    if "no-requeue" not in options:
        defaults["requeue"] = ""
    if not options.keys() & set(_MEMORY):
        defaults["mem"] = "0"
    return {**defaults, **options}


def names_a_reservation(options: Mapping[str, str]) -> bool:
    return any("reservation".startswith(name) for name in options) or bool(os.environ.get("SBATCH_RESERVATION"))


def environment(options: Mapping[str, str]) -> AbstractContextManager[Any]:
    """Hide the variables that would override `options`, or pass this process's cards and allocation to the job."""
    inherited = child_environment()
    hidden = {VISIBLE_DEVICES, *(name for name in inherited if _overrides(name, options))}
    if "SLURM_JOB_ID" in inherited:
        hidden.update(filter(_JOB_VARIABLE.match, inherited))
    return patch.dict(os.environ, {name: inherited[name] for name in inherited if name not in hidden}, clear=True)


def _overrides(variable: str, options: Mapping[str, str]) -> bool:
    if not variable.startswith("SBATCH_") and variable not in _OPTION_OF:
        return False
    suffix = variable.removeprefix("SBATCH_")
    option = _OPTION_OF.get(variable, suffix.lower().replace("_", "-"))
    is_given = any(option.startswith(name) for name in options if name not in _MEMORY)
    return is_given or bool(_OVERRIDDEN.fullmatch(suffix))
