"""What the commands that intersect put in the record of a run."""

import argparse
import contextlib
from collections.abc import Callable, Iterator, Mapping

from psi._api import Link, Recorder
from psi._base import LinkError
from psi._command import options
from psi._data import Dataset
from psi._transport import Certificate, Identity

# Each command has some of these flags. `--missing` is left out, since its values are keys.
_TERMS = (
    *("role", "reveal", "both", "aligned", "protocol", "compact", "security", "first", "second"),
    *("trim", "casefold", "clean", "any", "label", "sum", "min_peer_items", "max_peer_items"),
)


@contextlib.contextmanager
def recording(
    flags: argparse.Namespace,
    command: str,
    dataset: Dataset,
    identity: Identity | None,
    parties: Mapping[str, Certificate | None],
) -> Iterator[Recorder]:
    with options.recorder_of(flags, command, identity, dataset) as recorder:
        recorder.name_parties(parties)
        recorder.fields["terms"] = {name: vars(flags)[name] for name in _TERMS if name in flags}
        recorder.hash_inputs(inputs=[dataset])
        yield recorder


@contextlib.contextmanager
def meeting(
    recorder: Recorder, open_link: Callable[[], Link], sizes: Callable[[], tuple[int, int | None]]
) -> Iterator[Link]:
    """A link between two sides. `sizes` gives what each has announced over it."""
    recorder.begun, (*_, peer), link = True, recorder.fields["parties"], None
    try:
        with open_link() as link:
            yield link
    except LinkError as error:
        recorder.missing[peer] = str(error)
        raise
    finally:
        if link:
            recorder.fields["size_sent"], theirs = sizes()
            recorder.sizes |= {} if theirs is None else {peer: theirs}
