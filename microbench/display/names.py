"""Makes names from users' files and programs short and safe to print."""

import re

# CUTLASS calls every kernel Kernel or Kernel2, and names it in the template's argument.
_FUNCTION = re.compile(r"void cutlass::Kernel2?<(\w+)>|(?:void )?(?:\w+::)+(\w+)[<(]|void (\w+)[<(]")


def printable(name: str, max_length: int = 60) -> str:
    """Shorten a name, and escape the control characters that a terminal would act on."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name[: max_length + 1])
    return text if len(text) <= max_length else f"{text[: max_length - 3]}..."


def short_kernel(name: str) -> str:
    """Return a C++ kernel's name without its namespaces, template arguments and parameters."""
    function = _FUNCTION.match(name.replace("(anonymous namespace)::", ""))
    return printable(function[function.lastindex or 0] if function else name, 44)
