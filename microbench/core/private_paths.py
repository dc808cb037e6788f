"""Removes the folders from paths in text that is stored or shared, since they often contain a user's name."""

import os
import re
from pathlib import Path

# Matches where a path begins. That may be after a compiler's -I or -L, but not inside GB/s, a URL or a C comment.
_START = r"file://(?=/)|(?<![\w/)\]*])(?:~[\w.-]*|\.\.?)?(?=/[^\s/*])|(?<=-[IL])(?=/)"
_WORD = r"[^\s/'\":;,]+"
# Matches a folder that does not exist here. Its name may have up to four words, unless they follow a file's name or
# end in a unit such as GB/s.
_FOLDER = re.compile(rf"[^\s/'\"]+/|(?!\S*\.\w* ){_WORD}(?: {_WORD}){{1,3}}/(?!(?:s|cycle|or)\b)")


def without_folders(text: str) -> str:
    """Replace each path in `text` with its last component, or with `~` if that is the name of the home folder."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (pathlib raises for a user with no home)
    path_start = re.compile(f"{_START}|(?={re.escape(str(home))}/)" if home.name else _START)
    home_name = re.compile(rf"{re.escape(home.name)}(?![\w-]|\.\w)")
    pieces = []
    copied_to = position = 0
    while position < len(text) and (start := path_start.search(text, position)):
        position = _last_component_start(text, start.start(), start.end())
        if home.name and (user := home_name.match(text, position)):
            pieces += [text[copied_to : start.start()], "~"]
            copied_to = position = user.end()
        elif position > start.end() + 1 or start[0]:  # a lone /name has no folder, and may not be a path
            pieces.append(text[copied_to : start.start()])
            copied_to = position
    return "".join([*pieces, text[copied_to:]])


def _last_component_start(text: str, start: int, slash: int) -> int:
    """Return the index of the last component of the path that begins at `start` and has its first slash at `slash`."""
    line = text[slash:].partition("\n")[0]
    quote = text[start - 1 : start]
    if quote in ("'", '"') and (closing := re.search(rf"(?<!\\){quote}(?!\w)", line)):
        return slash + line.rindex("/", 0, closing.start()) + 1
    # Only the file system can tell a space in a folder's name from the end of the path.
    root = os.path.expanduser(text[start:slash].removeprefix("file://"))  # noqa: PTH111
    ends = [separator.end() for separator in re.finditer("/", line)]
    end = max((end for end in ends if os.path.isdir(root + line[:end])), default=1)  # noqa: PTH112 (it never raises)
    while folder := _FOLDER.match(line, end):
        end = folder.end()
    return slash + end
