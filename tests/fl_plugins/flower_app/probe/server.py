import dataclasses
import json
from pathlib import Path

from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from fl_plugins import flower
from tests.fl_plugins import toys

app = ServerApp()


class Recording:
    """Writes down every field of every reply during a count."""

    def __init__(self, grid, file):
        self._grid, self._file, self.get_node_ids = grid, file, grid.get_node_ids

    def send_and_receive(self, messages, *, timeout):
        replies = list(self._grid.send_and_receive(messages, timeout=timeout))
        for reply in replies:
            assert list(reply.content) == ["fedrw"]
            fields = dict(reply.content["fedrw"])
            print(json.dumps(fields, default=bytes.hex), file=self._file)
        return replies


@app.main()
def main(grid, context):
    config, out = context.run_config, Path(context.run_config["out"])
    for mode in config["modes"].split(","):
        with open(out / f"{mode}.seen", "w") as seen:
            relay = Recording(grid, seen) if config["train"] else grid
            summary = flower.count_duplicates(
                relay, parties=config["parties"], timeout=300, mode=mode
            )
        (out / f"{mode}.json").write_text(json.dumps(dataclasses.asdict(summary)))
        content = RecordDict({"config": ConfigRecord({"mode": mode})})
        list(
            grid.send_and_receive(
                [Message(content, node, "query.save") for node in summary.parties]
            )
        )
    if config["methods"]:
        found = toys.both_methods(flower.Nodes(grid, parties=3), None, rounds=1)
        (out / "methods.json").write_text(json.dumps(found))
    if config["train"]:
        from safetensors.torch import save_file

        from tests.fl_plugins import tiny

        strategy = FedAvg(weighted_by_key="client_weight", min_train_nodes=3, fraction_evaluate=0)
        result = strategy.start(grid, ArrayRecord(tiny.model().state_dict()), num_rounds=1)
        save_file(result.arrays.to_torch_state_dict(), out / "model.safetensors")
