"""Tiny models and rows, one SGD step of a trainer, and the same gradient computed by hand."""

import random

import datasets
import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.nn.functional import cross_entropy

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WORDS = ["<pad>", "<end>", "<mask>", "user", "assistant", *"abcdefghijklmnopqrstuvwxyz"]
WEIGHTS = [1.4, 0.1, 0.6, 3.0, 0.0, 0.9, 0.25, 2.0]
_SIZES = {"vocab_size": len(WORDS), "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 1}
_LAYERS = _SIZES | {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.2,
}
_BERT = _LAYERS | {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
_MODELS = {
    "llama": lambda **more: hf.LlamaForCausalLM(hf.LlamaConfig(**_LAYERS, **more)),
    "gpt2": lambda: hf.GPT2LMHeadModel(
        hf.GPT2Config(
            **_SIZES, n_embd=16, n_layer=1, n_head=2, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0
        )
    ),
    "mixtral": lambda: hf.MixtralForCausalLM(
        hf.MixtralConfig(
            **_LAYERS,
            num_key_value_heads=2,
            num_local_experts=4,
            output_router_logits=True,
            router_aux_loss_coef=0.5,
        )
    ),
    "masked": lambda: hf.BertForMaskedLM(hf.BertConfig(**_BERT)),
    "classifier": lambda **more: hf.BertForSequenceClassification(hf.BertConfig(**_BERT, **more)),
    "t5": lambda: hf.T5ForConditionalGeneration(
        hf.T5Config(
            **_SIZES,
            d_model=16,
            d_kv=8,
            d_ff=32,
            num_layers=1,
            num_heads=2,
            dropout_rate=0,
            decoder_start_token_id=0,
        )
    ),
}


def model(kind="llama", **config):
    torch.manual_seed(0)
    return _MODELS[kind](**config).to(DEVICE)


def tokenizer(side="right"):
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<pad>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core,
        pad_token="<pad>",
        eos_token="<end>",
        mask_token="<mask>",
        padding_side=side,
        model_input_names=["input_ids", "attention_mask"],
        chat_template="{% for m in messages %}{{ m.role }} {{ m.content }} <end> {% endfor %}",
    )


def rows(weights=WEIGHTS, seed=0):
    """Of unequal lengths. A first label of -100 keeps left padding from being scored on."""
    chance, made = random.Random(seed), []
    for i, weight in enumerate(weights):
        ids = [chance.randrange(5, len(WORDS)) for _ in range(3 + (5 * i + seed) % 7)]
        made.append({"input_ids": ids, "labels": [-100, *ids[1:]], "sample_weight": weight})
    return made


def tokenized(texts, weights):
    ids = [[*map(WORDS.index, text.split()), 1] for text in texts]
    pairs = zip(ids, weights, strict=True)
    return [{"input_ids": x, "labels": x, "sample_weight": float(weight)} for x, weight in pairs]


def arguments(folder, config=hf.TrainingArguments, *, batch=2, accumulate=4, **more):
    """One step of plain SGD at rate 1, so that the change in the weights is the gradient."""
    defaults = {
        "output_dir": str(folder),
        "per_device_train_batch_size": batch,
        "gradient_accumulation_steps": accumulate,
        "max_steps": 1,
        "optim": "sgd",
        "learning_rate": 1.0,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
        "logging_steps": 1,
        "dataloader_pin_memory": False,
        "use_cpu": DEVICE == "cpu",
        "bf16": False,
    }
    return config(**defaults | more)


def trainer(folder, net, data, *, cls=hf.Trainer, collator=None, side="right", **more):
    data = datasets.Dataset.from_list(data) if isinstance(data, list) else data
    collator = collator or hf.DataCollatorForSeq2Seq(tokenizer(side))
    return cls(net, arguments(folder, **more), data_collator=collator, train_dataset=data)


def sft_trainer(folder, net, data, *, cls=None, peft_config=None, **more):
    import trl

    data = datasets.Dataset.from_list(data) if isinstance(data, list) else data
    config = arguments(folder, trl.SFTConfig, **more)
    return (cls or trl.SFTTrainer)(
        net, config, train_dataset=data, processing_class=tokenizer(), peft_config=peft_config
    )


def flat(tensors):
    return torch.cat([tensor.detach().flatten().cpu().double() for tensor in tensors])


def trainable(net):
    return [parameter for parameter in net.parameters() if parameter.requires_grad]


def gradient_of(net):
    return flat(torch.zeros_like(p) if p.grad is None else p.grad for p in trainable(net))


def first_gradient(of, **options):
    """Train, and return what the optimizer was given at its first step."""
    seen = []

    class Record(hf.TrainerCallback):
        def on_pre_optimizer_step(self, *_, **__):
            seen.append(gradient_of(of.model))

    of.add_callback(Record())
    of.train(**options)
    return seen[0]


def tensor(values):
    return torch.tensor(values, device=DEVICE)


def causal_losses(net, row):
    """The loss at each of one row's scored tokens, and those tokens' places."""
    logits = net(input_ids=tensor([row["input_ids"]])).logits[0]
    labels = row.get("labels", row["input_ids"])
    places = [i for i in range(1, len(labels)) if labels[i] != -100]
    return [cross_entropy(logits[i - 1], tensor(labels[i])) for i in places], places


def by_hand(net, data, average="token", normalize="dataset", *, losses=causal_losses, **given):
    """The documented formula, one row at a time with no padding. Returns (gradient, loss)."""
    top, units, weighted, means = 0, 0, 0, []
    for row in data:
        each, places = losses(net, row)
        weight = row["sample_weight"]
        means.append(sum(weight) / len(weight) if isinstance(weight, list) else weight)
        for loss, place in zip(each, places, strict=True):
            w = weight[place] if isinstance(weight, list) else weight
            unit = 1 if average == "token" else 1 / len(each)
            top, units, weighted = top + w * unit * loss, units + unit, weighted + w * unit
    mean = given.get("mean_weight", sum(means) / len(means))
    loss = top / (weighted if normalize == "step" else mean * given.get("tokens", units))
    gradient = torch.autograd.grad(loss, trainable(net), materialize_grads=True)
    return flat(gradient), loss.item()


def error(actual, expected):
    return float((actual - expected).norm() / expected.norm())
