"""Each node's --node-config gives its `name`, `data`, `identity` and `federation` file."""

import json

from flwr.app import Context
from flwr.clientapp import ClientApp

from fl_plugins import flower, llm

app = ClientApp()


def read(context: Context) -> list[dict]:
    with open(str(context.node_config["data"]), encoding="utf-8-sig") as file:
        return [json.loads(line) for line in file if line.strip()]


def weighted(context: Context) -> list[dict]:
    pairs = zip(read(context), flower.counts(context).weights("inverse"), strict=True)
    return [row | {"sample_weight": weight} for row, weight in pairs]


flower.register(
    app,
    lambda context: [row["text"] for row in read(context)],
    identity=lambda context: str(context.node_config["identity"]),
    federation=lambda context: str(context.node_config["federation"]),
)
for method in "fedone", "fedicl":
    flower.register_method(
        app,
        method,
        weighted,
        lambda context: llm.LocalModel(str(context.run_config["model"])),
        name=lambda context: str(context.node_config["name"]),
        budget=1000,
        share_usage=True,
    )
