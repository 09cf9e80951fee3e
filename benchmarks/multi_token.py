"""Multi-token prediction: the tokens that a step gains, on a tiny model trained here, or what a step costs.

python -m benchmarks.multi_token
python -m benchmarks.multi_token --synthetic qwen3.8-27b [--device cpu]
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import torch
from msgspec import structs
from torch.nn.functional import cross_entropy

from fireside.engine.engine import Engine
from fireside.engine.mtp import MtpProposer
from fireside.engine.speculative.costs import Costs
from fireside.engine.speculative.speculator import Speculator
from fireside.engine_api.messages import TokenDelta
from fireside.evaluation.benchmark import synthetic_model
from fireside.options import ModelOptions
from fireside.progress import ignore_progress
from fireside.text.tokenizer import load_tokenizer
from tests.engine.harness import ask, random_prompt, send
from tests.support.families import write_family
from tests.support.mtp import QwenMtp, delayed, load_float32

TINY = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"], "head_dim": 64}
TINY |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2, "linear_key_head_dim": 32, "linear_value_head_dim": 32}
TINY["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [3, 3, 2]}
LENGTH, BATCH, DRAFT_TOKENS = 64, 12, 3
LARGE_MODEL = Costs(row=0.04, stall=0.12, mtp_token=[0.05])  # about those of the 27B on a GPU


def train(folder, steps):
    """On this project's manual. The layer learns the model's own distribution, from its states and from its own."""
    write_family(folder, "qwen3_5", **TINY)
    model = load_float32(folder)
    model = type(model)(model.config)
    mtp, manual = QwenMtp(model), sorted((Path(__file__).parents[1] / "docs").rglob("*.md"))
    text = torch.tensor(load_tokenizer(folder).encode(" ".join(" ".join(map(Path.read_text, manual)).split())))
    optimizer = torch.optim.AdamW([*model.parameters(), *mtp.parameters()], betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, steps, pct_start=0.1, cycle_momentum=False)
    for _ in range(steps):
        batch = text[torch.randint(len(text) - LENGTH, (BATCH, 1)) + torch.arange(LENGTH + 1)]
        states = model.model(batch[:, :-1], use_cache=False).last_hidden_state
        logits = model.lm_head(states).flatten(0, 1)
        loss = cross_entropy(logits, batch[:, 1:].flatten())
        model_loss = loss.item()
        for _ in range(2):
            states = mtp(model, batch[:, :-1], delayed(states))
            loss += 0.3 * cross_entropy(model.lm_head(states).flatten(0, 1), logits.detach().softmax(-1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    print(f"The model's last loss: {model_loss:.2f} nats a token")
    model.save_pretrained(folder)
    return mtp, text.tolist()


def show_gain(steps):
    def replies(temperature, **options):
        with closing(Engine(str(folder), ModelOptions(device="cpu", threads=1, bits=16, **options))) as engine:
            prompts = [text[start : start + 16] for start in range(0, len(text) - 16, len(text) // 12)]
            sampling = {"temperature": temperature, "max_tokens": LENGTH - 16}
            return [ask(engine, prompt, seed=seed, **sampling) for seed, prompt in enumerate(prompts)]

    def tokens_per_step(temperature):
        answers, plain = replies(temperature), replies(temperature, speculate=False)
        assert [answer.tokens for answer in answers] == [answer.tokens for answer in plain]
        return sum(len(answer.tokens) - 1 for answer in answers) / sum(len(answer.pieces) - 1 for answer in answers)

    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name, patch.object(Costs, "of", return_value=LARGE_MODEL):
        mtp, text = train(folder := Path(name), steps)
        print("| Tokens a step | Greedy | Temperature 0.8 |\n| --- | --- | --- |")
        print(f"| N-grams | {tokens_per_step(0):.2f} | {tokens_per_step(0.8):.2f} |")
        mtp.save(folder)
        print(f"| With multi-token prediction | {tokens_per_step(0):.2f} | {tokens_per_step(0.8):.2f} |")


def step_seconds(engine, conversations, steps):
    times = []

    def note(event):
        if isinstance(event, TokenDelta):
            times.append(time.perf_counter())

    listeners = [note] + [None] * (conversations - 1)
    answers = [
        send(engine, random_prompt(200, n), listener=each, max_tokens=steps, seed=n) for n, each in enumerate(listeners)
    ]
    for answer in answers:
        assert len(answer.wait().tokens) == steps
    return statistics.median(later - earlier for earlier, later in pairwise(times))


def always_draft(speculator, core, choose=Speculator._choose):
    replies, _ = choose(speculator, core)
    return dict.fromkeys(replies, 0), dict.fromkeys(filter(core.mtp.can_draft, replies), DRAFT_TOKENS)


def show_cost(shape, device, steps):
    """Random weights accept nothing, so drafts are forced."""
    batches = [1] if device == "cpu" else [1, 8]
    options = ModelOptions(device=device, context=512, cache_tokens=512 * batches[-1])
    model = synthetic_model(shape, options, 128, False, ignore_progress)
    bare = replace(model.decoder, mtp=None, config=structs.replace(model.decoder.config, mtp=None))
    print(Costs.of(model.decoder, device))
    with (
        closing(Engine(model._replace(decoder=bare), structs.replace(options, speculate=False))) as plain,
        closing(Engine(model, options)) as drafting,
        patch.object(Speculator, "_choose", always_draft),
    ):
        for conversations in batches:
            base = step_seconds(plain, conversations, steps)
            for head, name in enumerate(["whole", "short"]):
                with patch.object(MtpProposer, "head_for", return_value=head):
                    seconds = step_seconds(drafting, conversations, steps)
                print(f"{conversations} at once, {name} head: {base * 1e3:.2f} ms -> {seconds / base:.2f} plain steps")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--synthetic", metavar="SHAPE", help=f"time drafting {DRAFT_TOKENS} tokens and checking them")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--steps", type=int, help="of training, or to time")
    arguments = parser.parse_args()
    if arguments.synthetic:
        show_cost(arguments.synthetic, arguments.device, arguments.steps or 60)
    else:
        show_gain(arguments.steps or 600)


if __name__ == "__main__":
    main()
