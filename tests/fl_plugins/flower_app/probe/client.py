import json
from pathlib import Path

from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from fl_plugins import flower
from tests.fl_plugins import toys

app = ClientApp()


def load_rows(context):
    return list(map(json.loads, Path(context.node_config["data"]).read_text().splitlines()))


flower.register(
    app,
    load_rows,
    identity=lambda context: context.node_config["identity"],
    federation=lambda context: context.node_config["federation"],
)


for method in "fedone", "fedicl":
    flower.register_method(
        app,
        method,
        lambda context: toys.labelled(load_rows(context), flower.counts(context).weights()),
        lambda _: toys.Hashing(),
        name=lambda context: context.node_config["name"],
        embed=toys.letters,
        share_usage=True,
    )


@app.query("save")
def save(message, context):
    assert "fedrw.session" not in context.state
    flower.counts(context).save(
        f"{context.node_config['data']}.{message.content['config']['mode']}"
    )
    return Message(RecordDict(), reply_to=message)


@app.train()
def train(message, context):
    from fl_plugins.huggingface import client_weight, reweight
    from tests.fl_plugins import tiny

    net, rows = tiny.model(), tiny.tokenized(load_rows(context), flower.counts(context).weights())
    net.load_state_dict(message.content["arrays"].to_torch_state_dict())
    trainer = reweight(tiny.trainer(f"{context.node_config['data']}.out", net, rows, accumulate=8))
    trainer.train()
    metrics = MetricRecord({"client_weight": client_weight(trainer)})
    return Message(
        RecordDict({"arrays": ArrayRecord(net.state_dict()), "metrics": metrics}), reply_to=message
    )
