"""Multi-token prediction drafts what its definition says, and changes nothing but the number of steps."""

import copy
import random
import shutil
from functools import partial

import gguf
import pytest
import torch

import fireside
from fireside.engine.mtp import MtpProposer
from fireside.engine.speculative import speculator
from fireside.engine.speculative.costs import Costs
from fireside.engine_api.messages import Reasoning
from fireside.errors import ModelError
from fireside.kernels.weights import DenseWeight
from fireside.loader.estimating import estimate
from fireside.options import ModelOptions
from fireside.quantization.rtn import quantize
from tests.engine.harness import ask, assert_matches_cold_run, random_prompt, send
from tests.model.checkpoint_files import edit_tensors
from tests.support.families import steady, write_family
from tests.support.mtp import Assistant, add_qwen_mtp, assert_as_defined, collect_drafts

FAMILIES = ["qwen3_5", "qwen3_5_moe", "gemma4_e", "gemma4_12b"]
# With so much noise, a random drafter often draws what a random model does.
HOT = {"temperature": 3, "top_p": 1, "max_tokens": 40}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Each family's options, and what computes its drafts' logits."""
    found = {}
    for family in FAMILIES:
        # Each token takes every expert, since rounding would settle a near tie between two differently.
        experts = {"num_experts": 3, "num_experts_per_tok": 3} if family.endswith("moe") else {}
        folder = write_family(tmp_path_factory.mktemp(family), family, steady, **experts)
        if family.startswith("qwen"):
            model, mtp = add_qwen_mtp(folder)
            found[family] = {"model": folder}, partial(mtp.drafts, model)
        else:
            assistant = tmp_path_factory.mktemp("assistant")
            found[family] = {"model": folder, "draft": str(assistant)}, Assistant(assistant, folder).drafts
    return found


@pytest.fixture
def drafts(monkeypatch):
    return collect_drafts(monkeypatch)


@pytest.mark.parametrize("family", FAMILIES)
def test_drafts_in_a_batch_are_as_defined(start, models, drafts, family, backend):
    options, oracle = models[family]
    engine = start(backend, prefill_chunk=16, cache_tokens=1024, **options)
    answers = [send(engine, random_prompt(25 + 9 * n, n), seed=n, logprobs=2, **HOT) for n in range(3)]
    assert all(len(answer.wait().pieces) < 35 for answer in answers)
    assert_as_defined(drafts, oracle, backend)
    for answer in answers:
        assert_matches_cold_run(engine, answer, backend)


@pytest.mark.parametrize("backend", ["cpu", "run-ahead"])
@pytest.mark.parametrize("family", ["qwen3_5", "gemma4_e"])
def test_replies_are_those_without_it(start, models, drafts, family, backend):
    every = [
        {"temperature": 0, "max_tokens": 20},
        HOT | {"dry_multiplier": 1, "xtc_probability": 0.5, "mirostat_tau": 7, "banned_phrases": ("e", "t")},
        HOT | {"grammar": "start: /[a-z0-9 ]{20}/", "reasoning": Reasoning(end=(290, 291), budget=9)},
        HOT | {"max_tokens": None},  # to the end of the context
    ]

    def replies(engine):
        answers = [send(engine, random_prompt(60, n), **own) for n, own in enumerate(every)]
        return [(answer.wait().tokens, answer.reason) for answer in answers]

    options = models[family][0] | {"cache_tokens": 1024}
    assert replies(start(backend, **options)) == replies(start(speculate=False, **options))
    assert drafts


@pytest.mark.parametrize("backend", ["run-ahead", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("family", ["qwen3_5", "gemma4_e"])
def test_a_device_drafts_before_the_host_has_seen_the_last_step(start, models, drafts, family, backend, monkeypatch):
    late, launch = [], MtpProposer.launch

    def note_late(proposer, plan):
        before = proposer._drafts
        launch(proposer, plan)
        late.extend(work.start for work in plan if proposer._drafts is not before)

    monkeypatch.setattr(MtpProposer, "launch", note_late)
    options, oracle = models[family]
    answer = ask(start(backend, **options), random_prompt(20), **HOT | {"max_tokens": 60})
    assert len(answer.pieces) < 50
    assert len([position for position in late if position < 70]) == 1  # the first, and none at the end of a block
    assert_as_defined(
        [next(each for each in drafts if len(each[0]) >= length) for length in range(28, 34)], oracle, backend
    )


@pytest.mark.parametrize("family", ["qwen3_5", "gemma4_e"])
def test_replies_stay_the_same_whatever_is_drafted_for_each(start, models, family, monkeypatch):
    chance = random.Random(0)

    def at_random(self, core, choose=speculator.Speculator._choose):
        replies, length = choose(self, core)[0], chance.randint(1, 4)
        matched = {reply: 3 * bool(self._proposals[reply].ngram.chances(1)) for reply in replies}
        return matched, {reply: length for reply in filter(core.mtp.can_draft, replies) if chance.random() < 0.8}

    def replies(engine):
        sampling = HOT | {"logit_bias": dict.fromkeys(range(3, 7), 50.0)}
        answers = [
            send(engine, [3, 4, 5, 6] * (n + 1), seed=n, **sampling | {"max_tokens": 20 + 9 * n}) for n in range(5)
        ]
        return [answer.wait().tokens for answer in answers]

    monkeypatch.setattr(speculator.Speculator, "_choose", at_random)
    options = models[family][0] | {"context": 96, "cache_tokens": 192}
    assert replies(start("run-ahead", **options)) == replies(start(speculate=False, **options))


def test_a_restored_conversation_drafts_as_well_without_its_prompt(start, models, drafts, backend, tmp_path):
    options, oracle = models["qwen3_5"]
    first = start(backend, cache_folder=tmp_path, **options)
    history = random_prompt(40) + ask(first, random_prompt(40), **HOT).tokens
    first.close()
    drafts.clear()
    assert ask(start(backend, cache_folder=tmp_path, **options), [*history, 5], **HOT).cached_tokens == 79
    assert_as_defined(drafts, oracle, backend)


def test_a_short_head_serves_while_the_text_keeps_to_its_tokens(start, models, drafts, backend, monkeypatch):
    monkeypatch.setattr("fireside.model.families.qwen3_5._COMMONEST_TOKENS", 128)
    options, oracle = models["qwen3_5"]
    engine, rounded = start(backend, **options), copy.deepcopy(oracle.args[0])
    rounded.lm_head.weight = torch.nn.Parameter(quantize(DenseWeight(rounded.lm_head.weight.data.half()), 4).expand())
    short = partial(oracle.func, rounded)
    for tokens, width, expected in [(range(3, 50), 128, short), (range(203, 250), 300, oracle)]:
        drafts.clear()
        ask(engine, list(tokens), logit_bias=dict.fromkeys(tokens, 50.0), **HOT)
        assert {logits.shape[1] for *_, logits in drafts} == {width}
        assert_as_defined(drafts, expected, backend)


def test_it_backs_off_where_drafts_are_wrong(start, models, drafts, monkeypatch):
    monkeypatch.setattr(Costs, "of", lambda *_: Costs(0.15, 0, [0.1]))
    monkeypatch.setattr(speculator, "DRAFT_PRIOR_WEIGHT", 5)
    ask(start(**models["qwen3_5"][0]), random_prompt(9), temperature=0, frequency_penalty=2, max_tokens=110)
    assert 0 < len(drafts) < 20


def test_a_draft_costs_more_with_experts_and_in_a_small_model(start, models):
    dense, experts = (Costs.of(start(**models[name][0])._decoder, "cuda") for name in FAMILIES[:2])
    assert dense.row < experts.row
    assert 0.2 < dense.mtp_token[0] < 0.5  # one layer beside four, and the head


def test_the_plan_counts_it_and_leaves_it_out_for_want_of_room(start, models):
    folder = str(models["qwen3_5"][0]["model"])
    with_it, without = (start(model=folder, speculate=speculate).info for speculate in (True, False))
    planned = with_it.plan.placements[0].weight_bytes - without.plan.placements[0].weight_bytes
    assert planned == pytest.approx(with_it.weight_bytes - without.weight_bytes, rel=0.05)
    assert with_it.plan.placements[0].cache_bytes == with_it.cache_bytes
    sizes = {"context": 128, "cache_tokens": 128, "prefill_chunk": 16, "device": "cpu", "bits": 16}
    needed = fireside.plan(folder, speculate=False, **sizes).placements[0].total_bytes
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fireside.placement.estimate.DeviceMemory.usable_bytes", needed + 1000)
        tight = start(model=folder, **sizes)
    assert any("Multi-token prediction is off" in note for note in tight.info.notes)
    assert len(ask(tight, [5]).tokens) == 8


def test_a_damaged_layer_is_left_out_with_a_note(start, models, tmp_path):
    folder = shutil.copytree(models["qwen3_5"][0]["model"], tmp_path / "model")
    edit_tensors(folder, {"mtp.fc.weight": torch.zeros(3, 3)})
    (tmp_path / "model" / "mtp-empty.gguf").touch()
    engine = start(model=folder)
    assert any("is off" in note and "mtp.fc" in note for note in engine.info.notes)
    assert len(ask(engine, [5]).tokens) == 8


def test_a_drafter_that_is_no_whole_model_here_does_not_stop_the_estimate(models):
    options, _ = models["gemma4_e"]
    for draft in (options["draft"], "owner/not-downloaded"):
        assert estimate(str(options["model"]), ModelOptions(draft=draft), {"cpu": 2**40}).fits


def test_an_assistant_for_another_family_is_refused(start, models):
    with pytest.raises(ModelError, match="cannot draft for"):
        start(model=models["qwen3_5"][0]["model"], draft=models["gemma4_e"][0]["draft"])


@pytest.mark.parametrize("prefix", ["mtp-", "dflash-", "dspark-", "mmproj-"])
def test_a_companion_is_not_taken_for_the_model(start, tmp_path, prefix):
    writer = gguf.GGUFWriter(path := tmp_path / f"{prefix}model.gguf", "qwen35")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    with pytest.raises(ModelError, match="only accompanies a model"):
        start(model=path)
    with pytest.raises(ModelError, match=r"holds no \.safetensors or \.gguf"):
        start(model=tmp_path)
