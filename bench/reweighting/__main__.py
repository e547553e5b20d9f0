"""Compare the weighting schemes under FedAvg. Run it again to resume.

python -m bench.reweighting [EXPERIMENT ...]
python -m bench.reweighting mine --corpus notes.jsonl --model distilbert/distilgpt2
"""

import argparse
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

from bench.reweighting import results
from bench.reweighting.training import ARMS, Lab
from bench.stored import RESULTS, Stored

_MOST_STEPS, _STEP = 6, 3
_MAIN = ["none", "hard", "log", "inverse, sampled"]
# What each experiment changes in the defaults.
EXPERIMENTS = {
    "heavy": {"copies": "heavy", "arms": list(ARMS)},
    "sgd": {
        "copies": "heavy",
        "optimizer": "sgd",
        "rate": 0.03,
        "arms": ["none", "hard", "inverse"],
    },
    # These two take the rate that "heavy" finds.
    "one-client": {"copies": "one-client", "no_search": True},
    "paper": {"copies": "paper", "no_search": True, "arms": _MAIN[:3]},
    "pasted": {"copies": "pasted", "unit": "paragraph", "arms": [*_MAIN[:3], "inverse"]},
    "near": {"corpus": ["twitter_entity"], "match": "near"},
    "natural": {"corpus": ["sms_spam", "airline_tweets"], "arms": _MAIN[:3]},
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m bench.reweighting", description=__doc__.splitlines()[0]
    )
    add = parser.add_argument
    add("names", nargs="*", default=list(EXPERIMENTS), help="of the experiments, or one of yours")
    add("--model", default="EleutherAI/pythia-14m")
    add("--corpus", nargs="+", default=["haiku"], help="a name, FILE.jsonl or hf:NAME[:CONFIG]")
    add("--column", default="text")
    add(
        "--copies", choices=["natural", "paper", "heavy", "one-client", "pasted"], default="natural"
    )
    add("--split", choices=["even", "quantity", "label", "corpus"], default="even")
    add("--match", choices=["exact", "normalized", "near"], default="exact")
    add("--threshold", type=float)
    add("--unit", choices=["row", "paragraph"], default="row")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    add("--arms", nargs="+", choices=ARMS, default=_MAIN)
    add("--rows", type=int, default=2000, help="to train on, before any copies are added")
    add("--test-rows", type=int, default=400)
    add("--validation-rows", type=int, default=200)
    add("--rounds", type=int, default=2, help="of one local epoch each")
    add("--batch-size", type=int, default=12)
    add("--max-length", type=int, default=64)
    add("--optimizer", choices=["adamw_torch_fused", "sgd"], default="adamw_torch_fused")
    add("--dtype", choices=["bfloat16", "float32"], default="float32")
    add("--rate", type=float, default=1e-4, help="the learning rate that the search starts from")
    add("--no-search", action="store_true", help="take --rate as it is")
    add("--out", type=Path, default=RESULTS / "reweighting", help="gets NAME.jsonl and plot.png")
    return parser


def flags_of(name: str, arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    parser.set_defaults(**EXPERIMENTS.get(name, {}))
    return parser.parse_args(arguments)


def search(start: float, validation: Callable[[float], float]) -> float:
    """Step the rate up or down until both of its neighbours are worse."""

    def rate(steps: int) -> float:
        return float(f"{start * _STEP**steps:.3g}")

    at = 0
    for _ in range(_MOST_STEPS):
        if (best := min((at, at + 1, at - 1), key=lambda steps: validation(rate(steps)))) == at:
            return rate(at)
        at = best
    raise SystemExit(f"No best learning rate near {start:g}; start from --rate {rate(at):g}")


def experiment(name: str, flags: argparse.Namespace) -> None:
    free = "names", "seeds", "arms", "out"  # These may change between sittings.
    settings = {key: value for key, value in vars(flags).items() if key not in free}
    stored, lab = Stored(flags.out / f"{name}.jsonl", settings), functools.cache(lambda: Lab(flags))

    def run(arm: str, seed: int, rate: float) -> float:
        done = stored.run(lambda: lab().run(arm, seed, rate), arm=arm, seed=seed, rate=rate)
        found = done["epochs"]["validation"]
        return found if math.isfinite(found) else math.inf

    def choose() -> dict[str, float]:
        """For unweighted training, so that any bias is against the weights."""
        unweighted = functools.partial(run, "none", flags.seeds[0])
        return {"chosen": flags.rate if flags.no_search else search(flags.rate, unweighted)}

    rate = stored.run(choose, arm="the search")["chosen"]
    for seed in flags.seeds:
        for arm in flags.arms:
            run(arm, seed, rate)


def main(arguments: Sequence[str] | None = None) -> None:
    given = _parser().parse_args(arguments)
    for name in given.names:
        experiment(name, flags_of(name, arguments))
    print(results.write(given.out, given.names))


if __name__ == "__main__":
    main()
