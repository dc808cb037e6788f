"""For a question that no probe answers: time your own code, read its machine code, and browse what is stored."""

import functools
import math as maths
import re
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from microbench.catalog import roofline
from microbench.catalog.discovery import Catalog, Folders
from microbench.catalog.sample import for_reading
from microbench.core.choices import choice
from microbench.core.errors import MicrobenchError, NoCardError
from microbench.explore import rounds
from microbench.explore.bench_result import Bench
from microbench.explore.listings import Ptx, Sass
from microbench.explore.snippets import loops, parser, timing
from microbench.explore.snippets.values import Values, operands, starting
from microbench.families.tensor.formats import format_choice
from microbench.gpu import in_process
from microbench.store.folder import DEFAULT_ROOT
from microbench.toolchain import annotated

Candidate = Callable[..., object]
_ARCH_WITHOUT_A_CARD = 90


def bench(
    *candidates: Candidate | Mapping[str, Candidate],
    args: Sequence[Any] = (),
    cache: str = "warm",
    bytes: float | None = None,
    operations: float | None = None,
    math: str = "fp32",
    seconds: float = 0.5,
    tolerance: float = 0.01,
    stream: Any = None,
    timer: str = "device",
    store: str | Path | None = None,
) -> Bench:
    """Time callables that launch work, in turn. Give them one by one, or by name in a dict; each gets `args`.

    Each is called many times. `bytes` and `operations`, of one call, place it on the card's measured roofline.
    See docs/exploring.md.
    """
    if not isinstance(args, tuple | list):
        raise MicrobenchError(f"args must be a tuple, not a {type(args).__name__}. For one, write args=(x,).")
    works = {name: functools.partial(call, *args) for name, call in _named(candidates).items()}
    cache, timer = choice("cache", cache, ["warm", "cold"]), choice("timer", timer, ["device", "host"])
    math = format_choice("math", math, roofline.kinds_of_math())
    amounts = {"bytes": bytes, "operations": operations}
    for name, amount in {**{name: 1 if a is None else a for name, a in amounts.items()}, "seconds": seconds}.items():
        if not _is_number(amount) or not 0 < amount < maths.inf:
            raise MicrobenchError(f"{name} must be a number above 0, not {amount!r}.")
    if not _is_number(tolerance) or not 0 <= tolerance < 1:
        raise MicrobenchError(f"tolerance is a share, such as 0.01 for 1 %, not {tolerance!r}.")
    card = in_process.current_card()
    with card.on_stream(stream):
        samples = rounds.measure(card, works, cache=cache, timer=timer, seconds=seconds)
    timed = functools.partial(Bench, card.device, samples, cache, timer, tolerance, bytes, operations)
    if not bytes and not operations:
        return timed()
    memory = bytes and (roofline.L2 if cache == "warm" and bytes <= card.device.l2_bytes else roofline.DRAM)
    try:
        return timed(roofline.measured(card.device, memory or None, math if operations else None, store))
    except MicrobenchError as error:  # the times are still good
        return timed(no_roofline=f"The rates are not held against a roof. {error}")


def sass(source: str, arch: int | str | Sequence[int | str] | None = None, *, flags: Sequence[str] = ()) -> Sass:
    """Compile CUDA C++ and show its machine code. Needs no GPU. By default, for the visible card or else sm_90."""
    named: Sequence[Any] = arch if isinstance(arch, list | tuple) and arch else [arch or None]
    options = flags.split() if isinstance(flags, str) else list(map(str, flags))
    return Sass([annotated.annotate(source, _arch(each), options) for each in named])


def ptx(lines: str, arch: int | str | None = None, *, values: Values | None = None) -> Ptx:
    """The latency and throughput of a few lines of PTX. Without a card of that `arch`, only their machine code."""
    snippet, target = parser.read(lines), _arch(arch)
    start = starting(snippet, values or {})
    words, built = operands(snippet, start), loops.build_loops(snippet, target)
    if built.removed:
        return Ptx(built)
    try:
        device = in_process.current_device()
    except NoCardError as error:
        return Ptx(built, unmeasured=f"Timing these lines needs a GPU. {error.cause}")
    if device.arch != target:
        return Ptx(built, unmeasured=f"Timing these lines needs an sm_{target}; this card is an sm_{device.arch}.")
    return Ptx(built, device, timing.measure(in_process.current_card(), built, words), values=start)


def browse(*, store: str | Path = DEFAULT_ROOT, probe_folders: Folders = ()) -> Any:
    """Widgets for looking through stored runs by GPU, probe and axis. Needs no GPU."""
    try:
        from microbench.explore.browser import Browser
    except ModuleNotFoundError as error:
        raise MicrobenchError(f'Browsing needs ipywidgets ({error}). Install the lab: pip install ".[lab]".') from None
    return Browser(for_reading(store), Catalog(probe_folders))


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _named(candidates: Sequence[Candidate | Mapping[str, Candidate]]) -> dict[str, Candidate]:
    named: dict[str, Candidate] = {}
    for given in candidates:
        for name, call in given.items() if isinstance(given, Mapping) else [(getattr(given, "__name__", ""), given)]:
            if not callable(call):
                raise MicrobenchError(
                    f"A {type(call).__name__} cannot be timed. Pass the call itself, as in bench(lambda: work(x))."
                )
            plain = str(name) if name not in ("", "<lambda>") else chr(ord("A") + len(named))
            named[f"{plain} ({len(named) + 1})" if plain in named else plain] = call
    if not named:
        raise MicrobenchError("There is nothing to time. Pass a call, as in bench(lambda: work(x)).")
    return named


def default_arch() -> int:
    try:
        return in_process.current_device().arch
    except NoCardError:
        return _ARCH_WITHOUT_A_CARD


def _arch(given: int | str | None) -> int:
    if given is None:
        return default_arch()
    if found := re.fullmatch(r"(?:sm_?)?([0-9]{1,2})\.?([0-9])a?", str(given).strip().lower()):
        return int(found[1] + found[2])
    raise MicrobenchError(f"{given!r} is no architecture. Write it like 90 or sm_90.")
