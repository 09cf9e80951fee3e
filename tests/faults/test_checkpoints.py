"""A model whose description is wrong is refused in words, or else runs on the real kernels without harm."""

import json
import struct
from collections import Counter

import msgspec
import pytest
import torch
from safetensors.torch import load, save

import fireside
from fireside.checkpoints.gguf_header import read_header
from fireside.loader.catalog import list_models
from fireside.model.families import all_families
from fireside.options import ModelOptions
from tests.faults import odd
from tests.model.gguf_writer import write_gguf
from tests.model.oracle import COMPILED
from tests.model.test_packed import to_awq, to_compressed_tensors
from tests.support.tiny import CHATML, write_tiny_model

SMALL = {"layers": 1, "hidden_size": 64, "inner_size": 64, "head_size": 16, "context": 128}
ROPE = {"factor": 2.0, "original_max_position_embeddings": 64, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ROPE |= {"beta_fast": 32, "short_factor": [1.0] * 8, "long_factor": [2.0] * 8}
# These choose other kernels, start processes or threads by the dozen, or name something to fetch or connect to.
OTHER_MACHINERY = ("device", "kernels", "tensor_parallel", "threads", "ray", "lora", "mix_layers")


def spoil_config(chance, data):
    config = json.loads(data)
    if chance.random() < 0.3:
        kind = chance.choice(["linear", "dynamic", "llama3", "yarn", "longrope"])
        return json.dumps(config | {"rope_scaling": odd.spoiled(chance, ROPE) | {"rope_type": kind}}).encode()
    if chance.random() < 0.5:
        family = chance.choice(all_families())
        changed = {chance.choice(family.__struct_fields__): chance.choice(odd.NUMBERS)}
        return json.dumps(config | changed | {"model_type": family.model_types[0]}).encode()
    return spoil_json(chance, data)


def spoil_quantization(chance, data):
    config = json.loads(data)
    return json.dumps(config | {"quantization_config": odd.spoiled(chance, config["quantization_config"])}).encode()


def spoil_json(chance, data):
    return json.dumps(odd.spoiled(chance, json.loads(data))).encode()


def spoil_tokenizer(chance, data):
    document = json.loads(data)
    vocabulary = document["model"].pop("vocab")  # or nearly every change would fall there
    if chance.random() < 0.3:
        vocabulary[chance.choice(["e", "Ġthe", "new"])] = chance.choice(odd.NUMBERS)
    else:
        document = odd.spoiled(chance, document)
    if isinstance(document.get("model"), dict):
        document["model"]["vocab"] = vocabulary
    return json.dumps(document).encode()


def spoil_tensors(chance, data):
    """Either the header, or one tensor's shape, type or values under a header that is sound."""
    if chance.random() < 0.2:
        (length,) = struct.unpack_from("<Q", data)
        header = spoil_json(chance, data[8 : 8 + length])
        return struct.pack("<Q", len(header)) + header + data[8 + length :]
    tensors = load(data)
    indices = sorted(name for name in tensors if "g_idx" in name)
    name = chance.choice(indices if indices and chance.random() < 0.3 else sorted(tensors))
    tensor = tensors[name]
    changed = tensor.clone()
    changed.view(-1)[chance.randrange(tensor.numel())] = torch.tensor(chance.choice([-1, -2, 2, 3, 60_000]))
    others = [tensor[:-1], tensor[..., :1], tensor[:0], tensor[None], tensor.flatten(), tensor.flatten()[0]]
    others += [torch.cat([tensor, tensor]), tensor.to(chance.choice([torch.int64, torch.uint8, torch.float32]))]
    return save(tensors | {name: chance.choice([changed] * 4 + others).clone().contiguous()})


def write_adapter(folder):
    folder.mkdir()
    (folder / "adapter_config.json").write_text(
        '{"peft_type": "LORA", "lora_alpha": 8, "alpha_pattern": {"q_proj": 4}}'
    )
    names = (f"base_model.model.model.layers.0.{name}" for name in ("self_attn.q_proj", "mlp.down_proj"))
    sides = {"A": (4, 64), "B": (64, 4)}
    tensors = {f"{name}.lora_{side}.weight": torch.full(sides[side], 0.1) for name in names for side in sides}
    (folder / "adapter_model.safetensors").write_bytes(save(tensors))


def outcome(model, device, **options):
    list_models([model.parent])
    try:
        with fireside.load(str(model), device=device, **{"threads": 1, "cache_tokens": 256} | options) as llm:
            assert llm.info.kernels == device or (llm.info.kernels == "cpu" and "gpu_split" in options)
            reply = llm.session().send("the fox " * 3, max_tokens=3)
            assert all(token < llm.info.vocabulary for token in reply.token_ids)
    except fireside.FiresideError as error:
        assert "\n" not in str(error)  # noqa: PT017  (either outcome is right)
        return "refused"
    return "ran"


def outcomes_of(chance, harms, tries, model, device, **options):
    outcomes = Counter()
    for name, spoil in chance.choices(harms, k=tries):
        whole = (model / name).read_bytes()
        (model / name).write_bytes(data := spoil(chance, whole))
        with odd.trying((name, data)):
            outcomes[outcome(model, device, **options)] += 1
        (model / name).write_bytes(whole)
    return outcomes


@pytest.fixture(params=COMPILED)
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("FIRESIDE_CACHE_DIR", str(tmp_path / "cache"))
    yield
    assert not [record for record in caplog.get_records("call") if record.exc_info]


def test_a_folder_and_its_adapter(tmp_path, chance, device):
    model = write_tiny_model(tmp_path / "models" / "tiny", gptq_bits=chance.choice([4, 8]), act_order=True, **SMALL)
    write_adapter(model / "lora")
    harms = [("config.json", spoil_config), ("model.safetensors", spoil_tensors)] * 3
    harms += [("generation_config.json", spoil_json), ("tokenizer_config.json", spoil_json)]
    harms += [("tokenizer.json", spoil_tokenizer)]
    harms += [("lora/adapter_config.json", spoil_json), ("lora/adapter_model.safetensors", spoil_tensors)]
    outcomes = outcomes_of(chance, harms, 100, model, device, lora=[str(model / "lora")])
    assert min(outcomes["ran"], outcomes["refused"]) > 10


@pytest.mark.parametrize("is_awq", [True, False], ids=["awq", "compressed-tensors"])
def test_the_other_packings(tmp_path, chance, device, is_awq):
    gptq = write_tiny_model(tmp_path / "models" / "tiny", gptq_bits=4, symmetric=False, act_order=not is_awq, **SMALL)
    model = to_awq(gptq) if is_awq else to_compressed_tensors(gptq, 4, chance.choice(["packed", "plain"]))
    harms = [("config.json", spoil_quantization), *[("model.safetensors", spoil_tensors)] * 2]
    outcomes = outcomes_of(chance, harms, 50, model, device)
    assert min(outcomes["ran"], outcomes["refused"]) > 3


@pytest.mark.filterwarnings("ignore:The model was made for")
def test_any_options_that_fit_their_description(tmp_path, chance, device):
    model, outcomes = write_tiny_model(tmp_path / "models" / "tiny", **SMALL), Counter()
    described = msgspec.json.schema(ModelOptions)
    for _ in range(50):
        options = odd.fitting(chance, described, described["$defs"])
        options = {name: options[name] for name in options if name not in OTHER_MACHINERY}
        options |= {"draft": str(model)} if "draft" in options else {}
        with odd.trying(options):
            outcomes[outcome(model, device, **options)] += 1
    assert min(outcomes["ran"], outcomes["refused"]) > 3


def test_a_gguf_file(tmp_path, chance, device):
    source = write_tiny_model(tmp_path / "source", vocabulary=262, **SMALL)
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())["model"]
    vocabulary = {
        "template": CHATML,
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": sorted(tokenizer["vocab"], key=tokenizer["vocab"].get),
        "token_type": [3] * 3 + [1] * 259,
        "merges": [" ".join(pair) for pair in tokenizer["merges"]],
        "eos_token_id": 2,
    }
    (tmp_path / "models").mkdir()
    model = write_gguf(source, tmp_path / "models" / "tiny.gguf", kind="Q4_0", vocabulary=vocabulary)
    whole, header = model.read_bytes(), read_header(model)
    assert outcome(model, device) == "ran"
    # Each key's type and value follow its name, as do each tensor's shape, type and place.
    starts = [whole.index(name.encode()) + len(name) for name in (*header.metadata, *header.tensors)]
    outcomes = Counter()
    for start in chance.choices([4, *starts], k=100):
        start += chance.choice([0, 4, 4])
        model.write_bytes(data := whole[:start] + odd.scratched(chance, whole[start:], chance.choice([2, 4, 32])))
        with odd.trying(data[max(start - 50, 0) : start + 32]):
            outcomes[outcome(model, device)] += 1
    assert min(outcomes["ran"], outcomes["refused"]) > 3
