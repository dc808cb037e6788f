"""Falls back to the recordings that ship with microbench, for a GPU that the user has not measured."""

from pathlib import Path

from microbench.core.errors import MicrobenchError
from microbench.core.paths import bundled
from microbench.store.folder import DEFAULT_ROOT, Store
from microbench.store.format import SHIPPED, StoredResult


class SampleWarning(UserWarning):
    """Warns that the values come from the shipped sample, since a script may expect the user's own results."""


class StoreWithSample(Store):
    """A store whose results for a GPU all come from its folder, or else all from the read-only shipped sample."""

    def __init__(self, root: str | Path = DEFAULT_ROOT) -> None:
        super().__init__(root)
        self._sample = Store(bundled(DEFAULT_ROOT))

    def gpus(self) -> list[str]:
        """Return the labels of the recorded GPUs, with the user's own first."""
        shipped = (gpu for gpu in self._sample.gpus() if any((self._sample.root / gpu).glob(f"runs/*/{SHIPPED}")))
        return list(dict.fromkeys([*super().gpus(), *shipped]))

    def results(self, gpu: str, *, skip_damaged: bool = False) -> list[StoredResult]:
        if not self._uses_sample(gpu):
            return super().results(gpu, skip_damaged=skip_damaged)
        return [stored for stored in self._sample.results(gpu, skip_damaged=skip_damaged) if stored.shipped]

    def remarks(self, gpu: str) -> list[str]:
        days = sorted({stored.date for stored in self.results(gpu)}) if self._uses_sample(gpu) else []
        if not days:
            return []
        dates = " to ".join(dict.fromkeys([days[0], days[-1]]))
        return [
            f"This is the sample that ships with microbench, measured {dates}. It is not your card: "
            f"your results folder holds no run of {self.label(gpu)}."
        ]

    def _uses_sample(self, gpu: str) -> bool:
        return self.label(gpu) not in self._folders()


def store_for_reading(root: str | Path) -> Store:
    """Return a store to read. Only the default folder falls back to the sample, so a misspelt folder is an error."""
    return StoreWithSample(root) if Path(root) == Path(DEFAULT_ROOT) else Store(root)


def existing_store(root: str | Path) -> Store:
    """Return a store whose folder must exist, so that a listing does not show a misspelt folder as empty."""
    store = Store(root)
    if Path(root) != Path(DEFAULT_ROOT) and not store.root.is_dir():
        raise MicrobenchError(f"There is no results folder {store.root}. Check the path, or leave out --store.")
    return store
