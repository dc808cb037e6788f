"""Render the timing model's prediction as a block of a report page."""

from collections.abc import Sequence

from microbench.catalog.recording import Recording
from microbench.core.errors import MicrobenchError
from microbench.display.markup import Html, fragment
from microbench.families.sm_core.timing import sm_core_of


def timing(recording: Recording, sequence: str, warps: int | Sequence[int]) -> Html:
    """Show when each instruction of a SASS sequence issues. If the model refuses the sequence, show why."""
    try:
        model = sm_core_of(recording)
        predicted = model.predict(sequence, warps)
    except MicrobenchError as error:
        return fragment("notes", [str(error)])
    blocks = [
        fragment("paragraph", repr(predicted)),
        fragment("table", predicted.explained().rename(columns=str.title)),
    ]
    if any(finding.other_card for finding in recording.findings_of("core").values()):
        blocks.append(fragment("notes", [f"The model was {model.source}."]))
    return Html("".join(block.text for block in blocks))
