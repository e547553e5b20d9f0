"""Anonymous mode: meeting the peers, then running the steps of `_blind_totals`. No I/O."""

import contextlib
import dataclasses
import hashlib
import itertools
import time
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from fedrw._agreement import public_key, shared_key
from fedrw._blind_totals import Count, Step, table_cells
from fedrw._plan import Plan, blaming
from psi import ProtocolError, Stats
from psi._shared import (
    MAX_PAYLOAD,
    OVERHEAD,
    Curve,
    Digests,
    Framer,
    Memory,
    Randomness,
    Ristretto,
    archive,
    read_greeting,
    require_kinds,
    write_greeting,
)

ATTEMPTS = 6
DROPOUT = (
    "an anonymous count needs every party, and running it again without one "
    "would show that party's copies by subtraction"
)
_MAGIC = b"anonymous"
_HELLO = {"binding": str, "name": str, "size": int, "max_peer_items": int, "key": str}


@dataclass
class _Tally:
    steps: int = 0
    attempt: int = 0
    sent: dict[str, int] = field(default_factory=dict)  # Messages after the hello, for each peer.
    used: dict[str, int] = field(default_factory=dict)
    bytes_sent: int = 0
    bytes_received: int = 0
    phases: dict[str, float] = field(default_factory=dict)


class Anonymous:
    def __init__(self, plan: Plan, items: Digests, curve: Curve, random: Randomness) -> None:
        self._plan, self._items, self._curve = plan, items, curve
        self._random, self._tally, self._memory = random, _Tally(), Memory({})
        self._inboxes: dict[str, deque[bytes]] = {peer: deque() for peer in plan.peers}
        self._steps: list[Step] = []
        self._count: Count | None = None
        self.found: archive.Arrays | None = None
        self._restored = False
        fields = {"binding": plan.binding, "name": plan.name, "size": len(items)}
        fields |= {"max_peer_items": plan.max_peer_items, "key": public_key(self._secret)}
        self._hellos = {plan.name: write_greeting(_MAGIC, fields)}
        self._sizes = {plan.name: len(items)}
        self._outbox = deque((peer, self._hellos[plan.name]) for peer in plan.peers)

    @property
    def _secret(self) -> bytes:
        """For agreeing a seed with each peer."""
        return self._random.take("exchange", 32)

    @property
    def done(self) -> bool:
        return self.found is not None and not self._outbox

    @property
    def share_done(self) -> float:
        return 1.0 if self.found is not None else self._tally.steps / max(len(self._steps), 1)

    @property
    def stats(self) -> Stats:
        t = self._tally
        return Stats("anonymous", t.bytes_sent, t.bytes_received, 5 + 2 * t.attempt, 0.0, t.phases)

    def awaits(self, peer: str) -> bool:
        if self._count is None:
            return self.found is None and peer not in self._hellos
        return self._steps[self._tally.steps].source == peer and not self._inboxes[peer]

    def next_message(self) -> tuple[str, bytes] | None:
        while not self._outbox and self._step():
            pass
        if not self._outbox:
            return None
        self._tally.bytes_sent += len(self._outbox[0][1])
        return self._outbox.popleft()

    def receive(self, peer: str, message: bytes) -> None:
        self._tally.bytes_received += len(message)
        with blaming(peer):
            if self.found is not None:
                raise ProtocolError("the peer sent a message after the end of the count")
            if peer not in self._hellos:
                self._meet(peer, message)
                return
            inbox = self._inboxes[peer]
            inbox.append(message)
            # A peer can say nothing more before it has our hello.
            early = self._count is None and any(to == peer for to, _ in self._outbox)
            if (
                early
                or (len(inbox) > 8 and len(inbox) > self._backlog(peer))
                or len(message) > OVERHEAD + MAX_PAYLOAD
            ):
                raise ProtocolError("the peer sent more than the protocol has")
        # So that `done` is true at once if nothing is left to send.
        while self._only_listening() and self._step():
            pass

    def _only_listening(self) -> bool:
        return bool(self._count) and self._tally.steps > self._last_sending and not self._outbox

    def _backlog(self, peer: str) -> int:
        """How far a peer can be ahead: its points, its answers, and three slices of a table."""
        limit, parties = self._plan.max_peer_items, self._plan.parties
        sizes = {name: min(self._sizes.get(name, limit), limit) for name in parties}
        cells = table_cells(len(self._items) + sum(sizes.values()), self._tally.attempt + 1)
        rows = sizes[peer] + len(self._items) + 3 * cells // len(parties)
        return 32 * rows // MAX_PAYLOAD + 8

    def _meet(self, peer: str, message: bytes) -> None:
        hello = read_greeting(_MAGIC, message)
        require_kinds(hello, _HELLO)
        if (hello["binding"], hello["name"]) != (self._plan.binding, peer) or hello["size"] < 0:
            raise ProtocolError("the message is from another party, or another count")
        self._hellos[peer], self._sizes[peer] = message, hello["size"]

    def _begin(self) -> None:
        """Every party judges the same hellos, so all stop for the same reason."""
        plan = self._plan
        hellos = {name: read_greeting(_MAGIC, self._hellos[name]) for name in plan.parties}
        sizes = {name: hello["size"] for name, hello in hellos.items()}
        largest = sorted(sizes, key=sizes.__getitem__)[-2:]
        for judge, hello in hellos.items():
            holder = largest[-1] if largest[-1] != judge else largest[0]
            if sizes[holder] > hello["max_peer_items"]:
                raise ProtocolError(
                    f"party {holder} has {sizes[holder]:,} distinct rows, "
                    f"but party {judge}'s max_peer_items is {hello['max_peer_items']:,}"
                )
        self._id = hashlib.sha256(
            b"".join(hashlib.sha256(self._hellos[n]).digest() for n in plan.parties)
        ).digest()
        secret, seeds = self._secret, {}
        for peer in plan.peers:
            pair = "\n".join(["fedrw/1/masks", *sorted([plan.name, peer])]).encode()
            seed = shared_key(secret, peer, hellos[peer]["key"], salt=self._id, info=pair)
            seeds[peer] = Randomness(seed)
        # Bound to this count, so a state that is loaded against other peers reuses no key.
        random, group = self._random.derive(self._id.hex()), Ristretto(self._curve)
        self._count = Count(
            plan.name,
            sizes,
            plan.key_holders,
            self._id,
            seeds,
            self._items,
            random,
            group,
            self._memory,
        )
        self._steps = list(self._count.tagging())
        for attempt in range(self._tally.attempt + 1):
            self._extend(self._count, attempt)

    def _extend(self, count: Count, attempt: int) -> None:
        self._steps += count.summing(attempt)
        self._last_sending = max(i for i, step in enumerate(self._steps) if step.to)

    def _framer(self, author: str, reader: str) -> Framer:
        return Framer(self._id, f"{author}\n{reader}")

    def _step(self) -> bool:
        """Run the next step, if it can be run."""
        with archive.mistrusting("party") if self._restored else contextlib.nullcontext():
            return self._try_step()

    def _try_step(self) -> bool:
        if self._count is None:
            if self.found is not None or len(self._hellos) < len(self._plan.parties):
                return False
            self._begin()
        tally, name, start = self._tally, self._plan.name, time.perf_counter()
        step = self._steps[tally.steps]
        if not step.source:
            payload = step.work()
        elif not self._inboxes[step.source]:
            return False
        else:
            with blaming(step.source):
                message = self._inboxes[step.source].popleft()
                tally.used[step.source] = number = tally.used.get(step.source, 0) + 1
                self._framer(step.source, name).check(message, number, step.size)
                payload = step.work(np.frombuffer(message, np.uint8, offset=OVERHEAD))
        for peer in step.to if payload is not None else ():
            tally.sent[peer] = number = tally.sent.get(peer, 0) + 1
            data = np.ascontiguousarray(payload).reshape(-1).view(np.uint8).data
            self._outbox.append((peer, self._framer(name, peer).write(number, 0, data)))
        tally.phases[step.phase] = tally.phases.get(step.phase, 0.0) + time.perf_counter() - start
        tally.steps += 1
        if tally.steps == len(self._steps):
            self._finish_or_retry()
        return True

    def _finish_or_retry(self) -> None:
        """Everyone peels the same sum, so all decide alike."""
        held = self._memory.arrays()
        if "totals" in held:
            self.found = {name: held[name] for name in ("totals", "histogram")}
            self._memory, self._random = Memory(self.found), Randomness(b"")
            self._count, self._steps = None, []
        elif self._count and self._tally.attempt + 1 < ATTEMPTS:
            self._tally.attempt += 1
            self._extend(self._count, self._tally.attempt)
        else:
            raise ProtocolError(f"the sum of the tables did not peel in {ATTEMPTS} attempts")

    def snapshot(self) -> tuple[archive.Fields, archive.Arrays]:
        fields = {
            "seed": self._random.seed.hex(),
            "hellos": {name: hello.hex() for name, hello in self._hellos.items()},
            "tally": dataclasses.asdict(self._tally),
            "inbox": [peer for peer, inbox in self._inboxes.items() for _ in inbox],
            "outbox": [peer for peer, _ in self._outbox],
        }
        messages = [*itertools.chain(*self._inboxes.values()), *(m for _, m in self._outbox)]
        queued = {str(i): np.frombuffer(message, np.uint8) for i, message in enumerate(messages)}
        memory = archive.nest("memory", self._memory.arrays())
        return fields, memory | archive.nest("queued", queued)

    def restore(self, fields: archive.Fields, arrays: archive.Arrays) -> None:
        self._random = Randomness(bytes.fromhex(fields["seed"]))
        self._tally = archive.record(_Tally, fields["tally"])
        self._restored = True
        archive.require(
            self._tally.attempt < ATTEMPTS and max(self._tally.sent.values(), default=0) < 2**31
        )
        for name, hello in fields["hellos"].items():
            self._meet(name, bytes.fromhex(hello))
        self._memory = Memory(held := archive.unnest("memory", arrays))
        self.found = held if "totals" in held else None
        messages = (array.tobytes() for array in archive.unnest("queued", arrays).values())
        for peer, message in zip(fields["inbox"], messages, strict=False):
            self._inboxes[peer].append(message)
        self._outbox = deque(zip(fields["outbox"], messages, strict=True))
        archive.require(set(fields["outbox"]) <= set(self._plan.peers))
        archive.require(set(self._hellos) <= set(self._plan.parties))
        archive.require(self._sizes[self._plan.name] == len(self._items))
        if self.found is not None:
            totals = archive.array(held, "totals", "i8", len(self._items))
            archive.require((totals >= self._items.copies).all())
            return
        archive.require(len(self._random.seed) == 32)
        if self._tally.steps:
            self._begin()
            archive.require(self._tally.steps < len(self._steps))
