"""How a count scales with the parties: python -m bench.federation [--help]

As in the FedRW paper, 30% of each party's rows are copies, shared evenly among its peers.
"""

import argparse
import functools
import itertools
import random
from collections import Counter

import fedrw
from bench.measure import interleaved, report


def datasets(parties: int, rows: int) -> list[list[str]]:
    source = random.Random(parties)
    held: list[list[str]] = [[] for _ in range(parties)]
    for a, b in itertools.combinations(held, 2):
        shared = [source.randbytes(16).hex() for _ in range(int(0.3 * rows / (parties - 1)))]
        a += shared
        b += shared
    for own in held:
        own += [source.randbytes(16).hex() for _ in range(rows - len(own))]
        source.shuffle(own)
    return held


def checked(held: list[list[str]], results: list[fedrw.Counts]) -> None:
    counter = Counter(itertools.chain(*held))
    if any(
        c.total.tolist() != [counter[r] for r in rows]
        for rows, c in zip(held, results, strict=True)
    ):
        raise SystemExit("wrong counts")


def scale(options: argparse.Namespace) -> None:
    print("parties  pairs  protocol   CPU s  wall s  s a party  MB a party")
    fedrw.simulate(datasets(2, options.rows), protocol=options.protocol)
    for parties in options.parties:
        held, results = datasets(parties, options.rows), []
        run = functools.partial(fedrw.simulate, held, protocol=options.protocol)
        took = interleaved({"": lambda: results.extend(run())}, 1, warm=False)[""]  # noqa: B023
        checked(held, results)
        stats = results[0].stats
        print(
            f"{parties:>7}{parties * (parties - 1) // 2:>7}{stats.protocol:>10}{took.cpu:>8.2f}"
            f"{took.wall:>8.2f}{took.wall / parties:>11.2f}"
            f"{(stats.bytes_sent + stats.bytes_received) / 1e6:>12.1f}",
            flush=True,
        )


def ten_against_a_pair() -> None:
    work = {str(n): functools.partial(fedrw.simulate, datasets(n, 2**19)) for n in (2, 10)}
    work["2"]()
    took = interleaved(work, 3, warm=False)
    ratio, detail = took["10"].cpu / took["2"].cpu, f"{took['10'].cpu:.1f} s"
    report("Ten parties of 2^19: CPU over one pair's", ratio, "<= 45", detail)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parties", type=int, nargs="+", default=[2, 5, 10, 20, 30, 50])
    parser.add_argument("--rows", type=int, default=2**14, help="at each party")
    parser.add_argument("--protocol", default="auto")
    scale(parser.parse_args())
    ten_against_a_pair()
