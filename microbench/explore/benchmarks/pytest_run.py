"""The `gpu_bench` fixture, and the saving and comparing of a pytest run. pytest_microbench.py loads it on demand."""

import functools
import re
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace

from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.core.private_paths import without_folders
from microbench.core.units import format_number
from microbench.explore.benchmarks import changes
from microbench.explore.benchmarks.bench import bench
from microbench.explore.benchmarks.result import Bench
from microbench.explore.benchmarks.saved import Case, Saved, cases_of, writable_path
from microbench.explore.benchmarks.sweep import sweep
from microbench.explore.benchmarks.sweep_result import Sweep
from microbench.gpu import in_process
from microbench.store.files import explaining_write_errors, require_writable

_NO_XDIST = "GPU benchmarks cannot run under xdist, since workers on one GPU corrupt each other's times. Pass -n 0"
_FAILING = (*changes.REGRESSIONS, "not compared")


class GpuBench:
    """The `gpu_bench` fixture. `results` has the result of each use in the test, and `result` is the last."""

    def __init__(self, record: Callable[[Device, list[Case]], None], defaults: dict[str, Any]) -> None:
        self._record, self._defaults = record, defaults
        self.results: list[Bench | Sweep] = []

    @property
    def result(self) -> Bench | Sweep:
        if not self.results:
            raise MicrobenchError("Nothing has been timed in this test yet. Call gpu_bench(function, *args) first.")
        return self.results[-1]

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Time `function(*args, **kwargs)`, and return what it returns."""
        __tracebackhide__ = True
        return self.options()(function, *args, **kwargs)

    def options(self, *, name: str = "", reference: Any = None, **options: Any) -> Callable[..., Any]:
        """Return the fixture with options of `bench`, as in `gpu_bench.options(reference=slow)(fast, x)`."""

        def timed(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            call = functools.partial(function, **kwargs) if callable(function) else function
            checked = functools.partial(reference, **kwargs) if callable(reference) else reference
            self.bench({name or getattr(function, "__name__", ""): call}, args=args, reference=checked, **options)
            return call(*args)

        return timed

    def bench(self, *candidates: Any, **options: Any) -> Bench:
        """Run `microbench.bench` and record it. A wrong candidate, or one that runs nothing, fails the test."""
        __tracebackhide__ = True
        result = bench(*candidates, **self._defaults | options)
        details = [repr(check) for check in result.verifications.values() if not check.ok]
        self._keep(result, cases_of(result), details)
        return result

    def sweep(self, *arguments: Any, **options: Any) -> Sweep:
        """Run `microbench.sweep` and record it. A case that is wrong or raises an error fails the test."""
        __tracebackhide__ = True
        options = {"progress": False, **self._defaults, **options}
        result = sweep(*arguments, **options)
        statuses = {case.status for case in result.cases}
        if result.stopped and "cuda error" not in statuses:
            raise KeyboardInterrupt  # the sweep caught it, but the user meant to stop pytest
        self._keep(result, result.cases, [result.stopped])
        return result

    def _keep(self, result: Bench | Sweep, cases: list[Case], details: Iterable[str]) -> None:
        __tracebackhide__ = True
        self.results.append(result)
        self._record(result.device, cases)
        if failed := [case for case in cases if case.status in ("wrong", "failed", "cuda error")]:
            lines = [f"{case.title} ({case.status}): {case.reason}" for case in failed]
            pytest.fail("\n".join([*lines, *details]).strip())
        if not any(case.is_timed for case in cases) and any(case.status == "out of memory" for case in cases):
            pytest.fail(f"Nothing was timed.\n{result!r}")


class PytestRun:
    """The benchmarks of one pytest run. It is registered as a plugin."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._option = config, config.option
        self._device: Device | None = None
        self._cases: dict[str, list[Case]] = {}  # by the test's node id
        self._messages: list[str] = []
        self._baseline: Saved | None = None
        self._baseline_path: Path | None = None
        self._save_path: Path | None = None
        folder = self._option.gpu_bench_folder
        self._folder = self._absolute(folder) if folder else config.rootpath / ".gpu_bench"
        try:
            self._read_options()
        except MicrobenchError as error:
            raise pytest.UsageError(f"gpu_bench: {error}") from None

    def _absolute(self, path: str) -> Path:
        return self._config.invocation_params.dir / Path(path).expanduser()

    def _read_options(self) -> None:
        option = self._option
        save, compare = option.gpu_bench_save, option.gpu_bench_compare
        changes.check_tolerance(option.gpu_bench_tolerance)
        if option.gpu_bench_fail and compare is None:
            raise MicrobenchError("--gpu-bench-fail needs a baseline. Add --gpu-bench-compare=FILE, or =latest.")
        if (save or compare or option.gpu_bench_autosave) and getattr(option, "dist", "no") != "no":
            raise MicrobenchError(f"{_NO_XDIST}.")
        if compare == "latest" and not self._autosaved():
            raise MicrobenchError(f"{self._folder} has no saved run. Make one with --gpu-bench-autosave.")
        if compare is not None:
            self._baseline_path = max(self._autosaved().items())[1] if compare == "latest" else self._absolute(compare)
            self._baseline = Saved.read(self._baseline_path)
        if save is not None:
            self._save_path = writable_path(self._absolute(save))
            with explaining_write_errors(self._save_path, "name another file"):
                require_writable(self._save_path.parent)

    def _autosaved(self) -> dict[int, Path]:
        return {int(path.stem): path for path in self._folder.glob("*.json") if re.fullmatch(r"[0-9]+", path.stem)}

    def fixture_for(self, test: str) -> GpuBench:
        try:
            in_process.current_card()
        except MicrobenchError as error:
            if _has_gpu():  # a card that cannot be opened must not look like a machine without one
                raise
            pytest.skip(f"gpu_bench needs a GPU. {error}")
        if hasattr(self._config, "workerinput"):
            pytest.fail(f"{_NO_XDIST}, or leave them out with --gpu-bench-skip.", pytrace=False)
        self._cases[test] = []  # a test that is run again starts afresh
        seconds = self._option.gpu_bench_seconds
        return GpuBench(functools.partial(self._record, test), {} if seconds is None else {"seconds": seconds})

    def _record(self, test: str, device: Device, cases: list[Case]) -> None:
        self._device = self._device or device
        taken = {case.key for case in self._all_cases}
        for case in cases:
            name, count = without_folders(case.candidate), 1
            case = replace(case, test=without_folders(test), candidate=name)
            while case.key in taken:
                count += 1
                case = replace(case, candidate=f"{name} #{count}")
            taken.add(case.key)
            self._cases[test].append(case)

    @property
    def _all_cases(self) -> list[Case]:
        return [case for cases in self._cases.values() for case in cases]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        """Fail a test that regressed. That happens after its end, so that all of its calls are timed."""
        report = (yield).get_result()
        cases = self._cases.get(item.nodeid)
        if report.when != "call" or not cases:
            return
        if not report.passed:  # the time of a kernel that fails its test must not become a baseline
            status = "skipped" if report.skipped else "failed"
            untimed = functools.partial(Case, status=status, reason=f"Its test {report.outcome}.")  # type: ignore[arg-type]
            cases[:] = [
                untimed(case.candidate, test=case.test, point=case.point) if case.is_timed else case for case in cases
            ]
        elif self._baseline and self._option.gpu_bench_fail:
            before = {case.key: case for case in self._baseline.cases}
            judged = [changes.judge(before.get(case.key), case, self._option.gpu_bench_tolerance) for case in cases]
            if failing := [str(change) for change in judged if change.verdict in _FAILING]:
                report.outcome, report.longrepr = "failed", "\n".join(failing)

    def _changes(self) -> changes.BenchChanges | None:
        if not self._baseline or not self._device:
            return None
        return changes.changes_between(
            self._baseline, Saved.of(self._device, self._all_cases), self._option.gpu_bench_tolerance
        )

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        compared = self._changes()
        errors = []
        if compared is not None and self._option.gpu_bench_fail and not any(each.ratio for each in compared.changes):
            errors.append("No time could be compared with the baseline, so --gpu-bench-fail fails the run.")
        # A test that raises records no case, so the next run would take its time as new, however slow it is.
        failed = self._option.gpu_bench_fail and session.exitstatus != pytest.ExitCode.OK
        try:
            self._save(failed=bool(errors) or failed or session.exitstatus == pytest.ExitCode.INTERRUPTED)
        except MicrobenchError as error:
            errors.append(str(error))
        self._messages += errors
        if errors and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _save(self, *, failed: bool) -> None:
        """Write the files. A run that failed or was interrupted must not become the next run's baseline."""
        next_path = self._folder / f"{max(self._autosaved(), default=0) + 1:04}.json"
        for path in filter(None, [self._save_path, self._option.gpu_bench_autosave and next_path]):
            is_baseline = path == next_path or (self._baseline_path and path.resolve() == self._baseline_path.resolve())
            if self._device is None or not any(case.is_timed for case in self._all_cases):
                self._messages.append(f"{path} was not written, since nothing was timed.")
            elif failed and is_baseline:
                self._messages.append(f"{path} was not written, so that the baseline stays.")
            else:
                self._messages.append(f"Saved {Saved.of(self._device, self._all_cases).write(path)}.")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        lines = _summary_table(self._all_cases)
        if (compared := self._changes()) is not None:
            lines += ["", f"Against {self._baseline_path}: {compared!r}"]
        elif self._baseline:
            lines.append("Nothing was timed, so nothing was compared.")
        if lines or self._messages:
            terminalreporter.section(f"gpu_bench on {self._device.name}" if self._device else "gpu_bench")
            terminalreporter.write_line("\n".join([*lines, *self._messages]))


def _has_gpu() -> bool:
    try:
        in_process.current_device()
    except MicrobenchError:
        return False
    return True


def _summary_table(cases: list[Case]) -> list[str]:
    rows = [("Case", "Time, µs", "95 % interval", "Of light", "")]
    for case in cases:
        if case.time_us is None:
            rows.append((case.title, case.status, "", "", case.reason))
            continue
        time, low, high = map(format_number, case.time_us)
        share = (case.light_us or 0) / case.time_us.value
        share_text = "above" if share > 1 else f"{100 * share:.1f} %" if share else ""
        remark = "Another process was using the GPU." if case.contended else ""
        rows.append((case.title, time, f"{low} to {high}", share_text, remark))
    width = max(len(row[0]) for row in rows)
    return ["{:{width}}  {:>13}  {:>18}  {:>8}  {}".format(*row, width=width).rstrip() for row in rows] if cases else []
