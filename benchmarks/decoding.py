"""What speculation gains and what the story samplers cost, each turn about with plain decoding.

python -m benchmarks.decoding [MODEL] [--draft MODEL]
python -m benchmarks.decoding --synthetic llama-7b
"""

import argparse
import statistics
from functools import partial
from pathlib import Path

import fireside
from fireside.engine.engine import Engine, LoadedModel
from fireside.evaluation.benchmark import synthetic_model
from fireside.llm.local import LocalTransport
from fireside.loader.loading import load_model
from fireside.options import DEFAULT_MODEL, ModelOptions
from fireside.progress import ignore_progress
from fireside.text.tokenizer import load_tokenizer

CONTEXT = 1024
TEXT = (
    "The ferry left the harbour at seven, half an hour late, because the captain had waited for a van full of bread. "
    "Most of the passengers was islanders going home, and they sat inside with there bags on their knees. "
    "Only the two visitors stood on the deck, where the wind was cold and the spray came over the rail. "
    "By eight the fog had closed in, and the engine slowed until it could hardly be heard. "
    "Nobody seemed worried. A woman poured tea from a flask, a boy done his homework, and an old man explained to "
    "anyone who would listen that the crossing had once took three days."
)
REWRITE = [f"Repeat this text word for word, correcting only its grammar mistakes:\n\n{TEXT}"]
OPEN_CHAT = [
    "Tell me a short story about a lighthouse keeper.",
    "Why is the sky blue?",
    "What should I think about before adopting a dog?",
]
DRY_AND_XTC = {"dry_multiplier": 0.8, "xtc_probability": 0.5}
PHRASES = ["shivers down", "a testament to", "couldn't help but", "barely above a whisper", "tapestry"]
SAMPLERS = {
    "DRY and XTC": DRY_AND_XTC,
    "Also Mirostat and banned phrases": DRY_AND_XTC | {"mirostat_tau": 5, "banned_phrases": PHRASES},
    "Typical and 20 log-probabilities": {"typical": 0.9, "logprobs": 20},
}


def speed(llm, questions, seed):
    return llm.session().send(questions[seed % len(questions)], max_tokens=128, seed=seed).tokens_per_second


def compare(label, baseline, candidate, rounds):
    """They take turns to go first."""
    pairs = [
        (baseline(seed), candidate(seed)) if seed % 2 else (candidate(seed), baseline(seed))[::-1]
        for seed in range(rounds)
    ]
    ratios = sorted(after / before for before, after in pairs)
    print(
        f"{label:<34} {statistics.median(before for before, _ in pairs):7.1f} -> "
        f"{statistics.median(after for _, after in pairs):7.1f} tokens/s   "
        f"median ratio {statistics.median(ratios):.3f} ({ratios[0]:.3f} to {ratios[-1]:.3f})",
        flush=True,
    )


def compare_speculation(plain, drafting, name, rounds):
    for task, questions in [("Rewrite", REWRITE), ("Open chat", OPEN_CHAT)]:
        compare(f"{task}, {name}", partial(speed, plain, questions), partial(speed, drafting, questions), rounds)


def compare_samplers(llm, rounds):
    prompt = list(range(100, 600))

    def run(seed, **sampling):
        return llm.generate(prompt, max_tokens=128, ignore_eos=True, seed=seed, **sampling).tokens_per_second

    run(0)
    for label, sampling in SAMPLERS.items():
        compare(label, run, partial(run, **sampling), rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--draft", help="also try this draft model")
    parser.add_argument("--synthetic", metavar="SHAPE", help="time only the samplers, on random weights")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    if arguments.synthetic:
        options = ModelOptions(context=CONTEXT, speculate=False)
        model = synthetic_model(arguments.synthetic, options, 128, False, ignore_progress)
        compare_samplers(fireside.LLM(LocalTransport(Engine(model, options))), arguments.rounds)
        return

    # One copy of the weights serves all, since two copies can differ in speed by more than what is measured here.
    decoder, info = load_model(arguments.model, ModelOptions(context=CONTEXT), ignore_progress)
    model = LoadedModel(decoder, info, load_tokenizer(Path(info.path)))

    def engine(**options):
        return fireside.LLM(LocalTransport(Engine(model, ModelOptions(context=CONTEXT, **options))))

    plain = engine(speculate=False)
    compare_speculation(plain, engine(), "n-grams", arguments.rounds)
    if arguments.draft:
        compare_speculation(plain, engine(draft=arguments.draft), "draft model", arguments.rounds)
    compare_samplers(plain, arguments.rounds)


if __name__ == "__main__":
    main()
