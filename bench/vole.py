"""The `vole` protocol against its targets: python -m bench.vole"""

import functools

import psi
from bench.measure import interleaved, report, two_sets
from bench.memory import each_side

SIZE, LARGE = 2**20, 10_000_000


def main() -> None:
    (mine, theirs), large = two_sets(SIZE), two_sets(LARGE)
    run = functools.partial(psi.intersect, mine, theirs, protocol="vole")
    took = interleaved({"ours": run, "set": lambda: set(mine) & set(theirs)}, 11)
    detail = f"{took['ours'].wall:.2f} s against {took['set'].wall:.2f} s; goal 1"
    report(
        "vole at 2^20, over set(a) & set(b)", took["ours"].wall / took["set"].wall, "<= 3", detail
    )
    result = run()
    report(
        "  bytes an item", (result.stats.bytes_sent + result.stats.bytes_received) / SIZE, "<= 34"
    )
    each_side("vole", SIZE, "<= 300")
    big = functools.partial(psi.intersect, *large, protocol="vole")
    if (result.size, big().size) != (SIZE // 2, LARGE // 2):
        raise SystemExit("wrong intersection")
    took = interleaved({"small": run, "large": big}, 3, warm=False)
    ratio = took["large"].wall / LARGE / (took["small"].wall / SIZE)
    report(
        "Time an item at 10 million, over that at 2^20",
        ratio,
        "<= 1.5",
        f"{took['large'].wall:.1f} s",
    )


if __name__ == "__main__":
    main()
