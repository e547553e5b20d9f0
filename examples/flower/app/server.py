"""Count first, then average the clients' models by their weights."""

import json

from flwr.app import ArrayRecord, Context, MetricRecord
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from app import task
from fl_plugins import flower

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    parties, name = int(context.run_config["parties"]), str(context.run_config["model"])
    with open(str(context.run_config["held-out"]), encoding="utf-8-sig") as file:
        held_out = [json.loads(line)["text"] for line in file if line.strip()]

    summary = flower.count_duplicates(grid, parties=parties, timeout=600)
    print(f"Counted in {summary.round_trips} round trips, relaying {summary.bytes_relayed:,} bytes")

    def evaluate(server_round: int, arrays: ArrayRecord) -> MetricRecord:
        perplexity = task.perplexity(task.load_model(name, arrays), name, held_out)
        print(f"Round {server_round}: held-out perplexity {perplexity:.1f}")
        return MetricRecord({"perplexity": perplexity})

    strategy = FedAvg(weighted_by_key="client_weight", min_train_nodes=parties, fraction_evaluate=0)
    start = ArrayRecord(task.parameters(task.load_model(name)))
    rounds = context.run_config["rounds"]
    result = strategy.start(grid, start, num_rounds=int(rounds), evaluate_fn=evaluate)
    if len(result.train_metrics_clientapp) < int(rounds):
        raise RuntimeError("no node trained in some round; see the nodes' logs")
    print("Finished")
