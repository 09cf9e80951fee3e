"""Multi-token prediction layers for the tiny models, built of transformers' parts, and a check of drafts by them."""

import copy
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from fireside.engine.mtp import MtpProposer
from fireside.engine.speculative import speculator
from fireside.engine.speculative.costs import Costs
from fireside.engine.speculative.ngram import NgramProposer
from fireside.model.mtp import MtpRunner
from tests.model.oracle import ROUNDED, error
from tests.support.families import steady

CPU_ERROR = 0.01  # of logits, since its KV cache has 16 bits


class QwenMtp(nn.Module):
    """Its weights have the names that follow "mtp." in a checkpoint."""

    def __init__(self, model):
        super().__init__()
        size, norm = model.config.hidden_size, model.model.norm
        self.fc = nn.Linear(2 * size, size, bias=False)
        self.layers = nn.ModuleList([copy.deepcopy(model.model.layers[-1])])
        self.norm, self.pre_fc_norm_embedding, self.pre_fc_norm_hidden = (copy.deepcopy(norm) for _ in range(3))

    def forward(self, model, tokens, before):
        """The state after each token, given that `before` it."""
        halves = self.pre_fc_norm_embedding(model.model.embed_tokens(tokens)), self.pre_fc_norm_hidden(before)
        hidden, length = self.fc(torch.cat(halves, -1)), tokens.shape[1]
        rotations = model.model.rotary_emb(hidden, torch.arange(length).expand(3, len(tokens), -1))
        mask = torch.full((length, length), -torch.inf).triu(1)[None, None]
        return self.norm(self.layers[0](hidden, position_embeddings=rotations, attention_mask=mask))

    @torch.no_grad()
    def drafts(self, model, tokens, draft):
        """The logits from which each token of `draft` would be drawn, after `tokens`."""
        before, logits = delayed(model.model(torch.tensor([tokens])).last_hidden_state), []
        for depth in range(len(draft)):
            state = self(model, torch.tensor([[*tokens, *draft[:depth]]]), before)[:, -1:]
            before = torch.cat((before, state), 1)
            logits.append(model.lm_head(state)[0, 0])
        return torch.stack(logits)

    def save(self, folder):
        own = {f"mtp.{name}": values.contiguous() for name, values in self.state_dict().items()}
        save_file(load_file(folder / "model.safetensors") | own, folder / "with-mtp")
        (folder / "with-mtp").replace(folder / "model.safetensors")


def delayed(states):
    return nn.functional.pad(states, (0, 0, 1, -1))


def load_float32(folder):
    return pytest.importorskip("transformers").AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def add_qwen_mtp(folder):
    """Returns the model and its random new layer."""
    mtp = QwenMtp(model := load_float32(folder))
    _randomize(mtp).save(folder)
    return model, mtp


class Assistant:
    """Gemma 4's, for the model in `target`."""

    def __init__(self, folder, target):
        transformers = pytest.importorskip("transformers")
        self.model = load_float32(target)
        text = self.model.config.to_dict() | {"model_type": "gemma4_text", "hidden_size": 64, "num_attention_heads": 2}
        text |= {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0, "use_double_wide_mlp": False}
        text |= {"num_kv_shared_layers": 4, "final_logit_softcapping": None, "architectures": None}
        config = transformers.Gemma4AssistantConfig(text_config=text, backbone_hidden_size=128)
        self.own = _randomize(transformers.Gemma4AssistantForCausalLM(config)).eval()
        steady(self.own)
        self.own.save_pretrained(folder)
        shutil.copy(target / "tokenizer.json", folder)

    @torch.no_grad()
    def drafts(self, tokens, draft):
        seen = self.model.model(torch.tensor([tokens[:-1]]), return_shared_kv_states=True, use_cache=False)
        window, caches = self.model.config.sliding_window, dict(seen.shared_kv_states)
        caches["sliding_attention"] = tuple(part[:, :, -window:] for part in caches["sliding_attention"])
        state, position, logits = seen.last_hidden_state[:, -1:], torch.tensor([[len(tokens) - 1]]), []
        for token in [tokens[-1], *draft[:-1]]:
            inputs = torch.cat((self.model.model.embed_tokens(torch.tensor([[token]])), state), -1)
            output = self.own(inputs_embeds=inputs, position_ids=position, shared_kv_states=caches)
            state = output.last_hidden_state
            logits.append(output.logits[0, 0])
        return torch.stack(logits)


def collect_drafts(monkeypatch):
    """Makes drafting look worthwhile, and collects each draft: the tokens before it, its own, and their logits."""
    monkeypatch.setattr(Costs, "of", lambda *_: Costs(0.01, 0, [0.01, 0.01]))
    monkeypatch.setattr(speculator, "DRAFT_PRIOR_WEIGHT", 1000)
    monkeypatch.setattr(speculator, "DRAFT_MEMORY", 1000)
    monkeypatch.setattr(NgramProposer, "chances", lambda *_: [])
    found, by_depth, draft, with_drafts = [], {}, MtpRunner.draft, MtpProposer.with_drafts

    def keep_logits(runner, depth, *call):
        result = draft(runner, depth, *call)
        by_depth[depth] = result.cpu().clone()
        return result

    def keep_drafts(proposer, plan):
        rows, plan = proposer._drafts.rows, with_drafts(proposer, plan)
        for work in filter(lambda work: work.draft, plan):
            own = torch.stack([by_depth[depth][rows[work.sequence.blocks]] for depth in range(len(work.draft))])
            found.append((work.sequence.tokens.copy(), work.draft, own))
        return plan

    monkeypatch.setattr(MtpRunner, "draft", keep_logits)
    monkeypatch.setattr(MtpProposer, "with_drafts", keep_drafts)
    return found


def assert_as_defined(drafts, oracle, backend):
    assert max(len(draft) for _, draft, _ in drafts) >= 3
    chosen, bound = (drafts, ROUNDED) if backend == "cuda" else ([*drafts[:3], *drafts[-3:]], CPU_ERROR)
    assert max(error(logits, oracle(tokens, draft)[:, : logits.shape[1]]) for tokens, draft, logits in chosen) < bound


def _randomize(module):
    """To values that float16 holds, so that loading rounds nothing."""
    for name, values in module.state_dict().items():
        noise = torch.randn_like(values)
        values.copy_((noise * values.shape[-1] ** -0.5 if values.dim() > 1 else values + 0.2 * noise).half())
        if name.endswith("q_norm.weight"):
            values *= 0.25
    return module
