"""What users call: `intersect`, the two sides, indexes, links and the server."""

from psi._api.in_buckets import BucketedSide
from psi._api.index import DEFAULT_MAX_QUERY, Index, key_path, require_savable
from psi._api.intersection import intersect, play_both
from psi._api.links import DEFAULT_TIMEOUT, Link, carry, connect, listen, run, state_keys
from psi._api.participant import Participant, intersect_all, play_all
from psi._api.parties import Receiver, Sender
from psi._api.record import Recorder, default_records, described, open_record, two_sides
from psi._api.result import Result
from psi._api.server import DEFAULT_IDLE, serve
