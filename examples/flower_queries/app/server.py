"""Count first, then tune a prompt or answer the held-out questions."""

import json

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fl_plugins import fedicl, fedone, flower

app = ServerApp()
LABELS = ["terrible", "great"]


@app.main()
def main(grid: Grid, context: Context) -> None:
    parties, rounds = int(context.run_config["parties"]), int(context.run_config["rounds"])
    flower.count_duplicates(grid, parties=parties, timeout=600)
    nodes = flower.Nodes(grid, parties=parties, timeout=600)
    if context.run_config["method"] == "fedone":
        tuned = fedone.tune(
            nodes,
            None,  # Only validation needs a model here.
            template="{prompt} {text} It was",
            labels=LABELS,
            candidates=["Review:", "A patient wrote:", "Honestly,", "Overall,"],
            prompt_length=2,
            samples=6,
            rounds=rounds,
        )
        print(f"Prompt: {tuned.prompt}\n{tuned.usage}")
    else:
        with open(str(context.run_config["held-out"]), encoding="utf-8-sig") as file:
            questions = [json.loads(line)["text"] for line in file if line.strip()]
        template = "Review: {text}\nIt was"
        found = fedicl.answer(
            questions, nodes, None, choices=LABELS, template=template, rounds=rounds
        )
        print(f"Answers: {found.answers}\n{found.usage}")
    print("Finished")
