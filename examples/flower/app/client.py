"""Each node's --node-config names its `data`, its `identity` and its `federation` file."""

import json

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from fl_plugins import flower

app = ClientApp()


def load_rows(context: Context) -> list[str]:
    with open(str(context.node_config["data"]), encoding="utf-8-sig") as file:
        return [json.loads(line)["text"] for line in file if line.strip()]


flower.register(
    app,
    load_rows,
    identity=lambda context: str(context.node_config["identity"]),
    federation=lambda context: str(context.node_config["federation"]),
)


@app.train()
def train(message: Message, context: Context) -> Message:
    from app import task  # Every message starts a new process, and counting needs no torch.

    name, steps = str(context.run_config["model"]), int(context.run_config["local-steps"])
    model = task.load_model(name, message.content.array_records["arrays"])
    seed = int(message.content.config_records["config"]["server-round"])
    weight = task.fine_tune(model, name, load_rows(context), flower.counts(context), steps, seed)
    arrays, metrics = ArrayRecord(task.parameters(model)), MetricRecord({"client_weight": weight})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)
