"""What the names in a comparison stand for: recordings, single runs, and cards with published figures."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from microbench.catalog.discovery import Catalog
from microbench.catalog.published import ARCHITECTURES, Published, all_published, figures_named
from microbench.catalog.recording import Recording
from microbench.core.errors import MicrobenchError
from microbench.core.labels import BRANDS, OLD_BRANDS
from microbench.store.folder import Selection, Store

_SERIES = (*BRANDS, *OLD_BRANDS, "rtx", "gtx")


@dataclass(frozen=True)
class ComparisonInputs:
    measured: Mapping[str, Recording]  # by label: "h100", or "h100@RUN"
    published: Mapping[str, Sequence[Published]]  # by the name that chose them
    stand_in: bool = False  # only published figures were named, so a recording was added

    @classmethod
    def named(cls, words: Sequence[str], store: Store, catalog: Catalog) -> "ComparisonInputs":
        recorded, figures = store.gpus(), all_published(catalog)
        chosen: dict[str, Selection] = {}
        published: dict[str, Sequence[Published]] = {}

        def is_known(name: Sequence[str]) -> bool:
            *_, last = parts = [word.partition("@")[0] for word in name]
            if (label := store.label(" ".join(parts))) in recorded:
                return True
            # A published card is found by any of its words, so "h100 h100" would pass for one name.
            stands_alone = last.lower() in (*recorded, *ARCHITECTURES) and name[0].lower() not in _SERIES
            return not stands_alone and bool(figures_named(label, figures))

        for word in (name for text in words for name in _names_in(text, is_known)):
            label = store.label(word.partition("@")[0])
            if "@" in word or label in recorded:
                selection = store.select(word)
                chosen[selection.name] = selection
            elif recorded and (found := figures_named(label, figures)):
                published[label] = found
            else:
                raise MicrobenchError(f"{store.not_recorded(label)} {_published_choices(figures)}")
        if len(chosen) + len(published) < 2:
            raise MicrobenchError(
                "A comparison needs two different GPUs, or two runs of one, as in h100@previous h100@latest. "
                f"Name them from those recorded: {', '.join(recorded) or 'none'}."
            )
        stand_in = not chosen
        if stand_in:  # published figures are set beside a measured card, which gives the findings and the ratios
            chosen[recorded[0]] = store.select(recorded[0])
        first, *others = chosen.values()
        # Two names of one model ask for a verdict on the second, and that must not pass over its newest results.
        judged = others[0] if len(others) == 1 and others[0].gpu == first.gpu and not others[0].run else None
        measured = {
            name: Recording.selected(store, selection, catalog, newest=selection is judged)
            for name, selection in chosen.items()
        }
        return cls(measured, published, stand_in)


def _names_in(text: str, is_known: Callable[[Sequence[str]], bool]) -> Iterator[str]:
    """Commas and spaces part the names, but the words of a card's name stay together: "h100 RTX 4090, H100 SXM"."""
    for part in text.split(","):
        words = part.split()
        while words:
            candidates = (count for count in range(len(words), 1, -1) if "@" not in "".join(words[: count - 1]))
            count = next((count for count in candidates if is_known(words[:count])), 1)
            if count == 1 and len(words) > 1 and (words[0].lower() in _SERIES or words[1].isdigit()):
                count = 2 + (len(words) > 2 and words[1].lower() in _SERIES)  # unknown, but one name all the same
            yield " ".join(words[:count])
            words = words[count:]


def _published_choices(figures: Sequence[Published]) -> str:
    cards = sorted({figure.card for figure in figures if figure.arch and not figure.card.startswith("any ")})
    return (
        f"For published figures, name an architecture ({', '.join(ARCHITECTURES)}) or a card, with hyphens for "
        f"spaces ({', '.join(cards)})."
    )
