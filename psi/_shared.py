"""Every private name that `fedrw` uses. Nothing outside this distribution may rely on them."""

from psi import _archive as archive
from psi._cached import cached_property
from psi._columns import Encoder, Packed, is_missing, numbered_batches, pack, require_rows, utf8
from psi._command import options, terminal
from psi._display import format_table, printable
from psi._errors import RowError, require_choice, require_count, require_seconds
from psi._files import (
    Drafts,
    StrPath,
    about_file,
    blamed_on,
    compressing,
    read_file,
    read_text,
    require_not_input,
    write_file,
)
from psi._items import Digests, per_row
from psi._kernels import bloom, minhash
from psi._kernels.folding import fold_ascii
from psi._kernels.jit import Array, choose_threads
from psi._kernels.sets import find as find_rows
from psi._kernels.sha256 import sha256, sha256_rows
from psi._limits import MAX_ROWS, filled_rows
from psi._parties import DEFAULT_MAX_PEER_ITEMS, make_terms, peer_limit
from psi._primitives.curve import Curve, make_curve
from psi._primitives.groups import Ristretto
from psi._primitives.randomness import Randomness
from psi._protocols import PROTOCOLS
from psi._protocols.plan import Memory, chunks
from psi._session import Progress, Session
from psi._tables import format_of, open_table, unzipped
from psi._tables.extend import write_json_lines, write_parquet
from psi._tables.table import Table, fold
from psi._transport.address import Address
from psi._transport.direct import DEFAULT_TIMEOUT
from psi._transport.link import Kind
from psi._transport.meeting import DEFAULT_SILENCE, Meeting
from psi._wire import (
    MAX_MESSAGE,
    MAX_PAYLOAD,
    OVERHEAD,
    Framer,
    read_greeting,
    require_agreement,
    require_kinds,
    write_greeting,
)

__all__ = [
    "DEFAULT_MAX_PEER_ITEMS",
    "DEFAULT_SILENCE",
    "DEFAULT_TIMEOUT",
    "MAX_MESSAGE",
    "MAX_PAYLOAD",
    "MAX_ROWS",
    "OVERHEAD",
    "PROTOCOLS",
    "Address",
    "Array",
    "Curve",
    "Digests",
    "Drafts",
    "Encoder",
    "Framer",
    "Kind",
    "Meeting",
    "Memory",
    "Packed",
    "Progress",
    "Randomness",
    "Ristretto",
    "RowError",
    "Session",
    "StrPath",
    "Table",
    "about_file",
    "archive",
    "blamed_on",
    "bloom",
    "cached_property",
    "choose_threads",
    "chunks",
    "compressing",
    "filled_rows",
    "find_rows",
    "fold",
    "fold_ascii",
    "format_of",
    "format_table",
    "is_missing",
    "make_curve",
    "make_terms",
    "minhash",
    "numbered_batches",
    "open_table",
    "options",
    "pack",
    "peer_limit",
    "per_row",
    "printable",
    "read_file",
    "read_greeting",
    "read_text",
    "require_agreement",
    "require_choice",
    "require_count",
    "require_kinds",
    "require_not_input",
    "require_rows",
    "require_seconds",
    "sha256",
    "sha256_rows",
    "terminal",
    "unzipped",
    "utf8",
    "write_file",
    "write_greeting",
    "write_json_lines",
    "write_parquet",
]
