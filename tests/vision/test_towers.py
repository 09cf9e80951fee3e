"""Whole replies about pictures, through the engine, against transformers and its image processors."""

import json
import re
import subprocess
import sys
from contextlib import closing
from functools import cache
from pathlib import Path

import gguf
import pytest
import torch
from msgspec.structs import replace

from fireside.checkpoints.gguf_header import read_headers
from fireside.engine.engine import Engine, LoadedModel
from fireside.engine_api.settings import Sampling
from fireside.kernels.select import select_kernels
from fireside.loader.loading import load_model
from fireside.model.families import read_family
from fireside.model.vision.finding import find_vision, read_projector
from fireside.model.vision.opening import OpenTower
from fireside.options import ModelOptions
from fireside.picture import open_picture
from fireside.text.chat_format import load_chat_format
from fireside.text.messages import Message
from fireside.text.pictures import PictureToken
from fireside.text.pipeline import Generation
from fireside.text.tokenizer import load_tokenizer
from tests.model.gguf_writer import write_projector
from tests.model.oracle import COMPILED, EXACT, REFERENCE, ROUNDED, error
from tests.support.vision import IDS, SEEING, blotches, write_seeing

IMAGES = [blotches(150, 61, seed=1), blotches(45, 70, seed=2)]
MESSAGES = [
    Message("user", "What is this?", pictures=[open_picture(IMAGES[0])]),
    Message("assistant", "Blotches."),
    Message("user", "And \ufffc this?", pictures=[open_picture(IMAGES[1])]),
]
SAMPLING = Sampling(temperature=0, max_tokens=6, logprobs=20, banned_tokens=(0, 2, *IDS.values()))


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    @cache
    def write(case):
        folder = tmp_path_factory.mktemp(case)
        return folder, write_seeing(folder, case)

    return write


def processed(case):
    """The images as transformers' own processors prepare them."""
    from transformers import Gemma4ImageProcessorPil, Idefics3ImageProcessorPil, Qwen2VLImageProcessorPil

    halves = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    if case == "smolvlm":
        sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
        return dict(Idefics3ImageProcessorPil(**sizes, **halves)([IMAGES], return_tensors="pt"))
    if case == "qwen3_5":
        size = {"shortest_edge": 64 * 8**2, "longest_edge": 1024 * 8**2}
        return dict(Qwen2VLImageProcessorPil(patch_size=4, size=size, **halves)(IMAGES, return_tensors="pt"))
    # The 12B's own processor needs torchvision. It gives what this one does for patches as large as a token.
    patches = {"patch_size": 12, "pooling_kernel_size": 1} if case == "gemma4_12b" else {"patch_size": 4}
    inputs = Gemma4ImageProcessorPil(**patches)(IMAGES, return_tensors="pt")
    return {name: inputs[name] for name in ("pixel_values", "image_position_ids")}


def expected_logprobs(case, model, prompt, reply):
    is_picture = torch.tensor([[isinstance(token, PictureToken) for token in prompt + reply]])
    ids = torch.tensor([list(map(int, prompt + reply))]).masked_fill(is_picture, model.config.image_token_id)
    inputs = processed(case) | ({} if case == "smolvlm" else {"mm_token_type_ids": is_picture.long()})
    if case == "gemma4_12b":  # the masks that it generates with; its plain forward lets global layers see ahead too
        inputs["attention_mask"] = model.create_masks_for_generate(
            model.config, torch.zeros(*ids.shape, 1), None, None, None, mm_token_type_ids=is_picture.long()
        )
    with torch.no_grad():
        return model(input_ids=ids, **inputs).logits[0, len(prompt) - 1 : -1].log_softmax(-1)


def reply_error(case, written, weights=None, beside_text=False, **options):
    """Of the log-probabilities of a reply's likeliest tokens, relative to their spread."""
    folder, model = written(case)
    decoder, info = load_model(str(weights or folder), ModelOptions(bits=16, context=1024, **options))
    assert info.vision, info.notes
    tokenizer = load_tokenizer(folder)
    chat_format = load_chat_format(folder, tokenizer, vision=info.vision)
    prompt = chat_format.encode(MESSAGES)
    others = [chat_format.encode(MESSAGES[2:]), list(range(3, 90))] if beside_text else []
    with closing(Engine(LoadedModel(decoder, info, tokenizer), ModelOptions(**options))) as engine:
        *_, output = Generation(engine, [chat_format.prompt(ids) for ids in (*others, prompt)], SAMPLING).wait()
    expected = expected_logprobs(case, model, prompt, output.answer_ids)
    ids, found = torch.tensor([each.alternatives for each in output.logprobs]).unbind(-1)
    middle = expected.mean(-1, keepdim=True)
    return error(found - middle, expected.gather(1, ids.long()) - middle)


@pytest.mark.parametrize("case", SEEING)
def test_a_reply_matches_transformers(case, written):
    assert reply_error(case, written, **REFERENCE) < EXACT


@pytest.mark.parametrize("device", COMPILED)
@pytest.mark.parametrize("case", SEEING)
def test_the_kernels_match_transformers_in_a_shared_batch(case, device, written):
    assert reply_error(case, written, beside_text=True, device=device) < ROUNDED


@pytest.mark.parametrize("case", ["qwen3_5", "gemma4_12b"])
def test_small_chunks_in_a_full_cache_change_nothing(case, written):
    assert reply_error(case, written, beside_text=True, prefill_chunk=24, cache_tokens=1024, **REFERENCE) < EXACT


@pytest.mark.parametrize("case", ["qwen3_5", "gemma4_12b"])
def test_tensor_parallel_ranks_see_the_same(case, written):
    assert reply_error(case, written, tensor_parallel=2, **REFERENCE) < EXACT


@pytest.fixture(scope="module")
def converted(llama_cpp, written, tmp_path_factory):
    """Each model and its mmproj file, as llama.cpp's own converter writes them."""
    files, jobs = {}, []
    for case in SEEING:
        files[case] = tmp_path_factory.mktemp(f"{case}-gguf") / "Tiny-F32.gguf"
        usual = [str(written(case)[0]), "--outtype", "f32", "--outfile"]
        jobs.append([*usual, str(files[case]), *["--no-mtp"] * (case == "qwen3_5")])
        jobs.append([*usual, str(files[case].with_name("mmproj-F32.gguf")), "--mmproj"])
    files["q8_0"] = tmp_path_factory.mktemp("q8_0") / "Tiny-F32.gguf"
    files["q8_0"].symlink_to(files["qwen3_5"])
    quantised = str(files["q8_0"].with_name("mmproj-Q8_0.gguf"))
    jobs.append([str(written("qwen3_5")[0]), "--outtype", "q8_0", "--outfile", quantised, "--mmproj"])
    script = Path(__file__).parents[1] / "model" / "llama_cpp_convert.py"
    command = [sys.executable, script, llama_cpp, json.dumps(jobs)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[-3000:]
    return files


@pytest.mark.parametrize("case", SEEING)
def test_a_converted_mmproj_file_matches_transformers(case, written, converted):
    assert reply_error(case, written, converted[case], **REFERENCE) < EXACT


def test_a_quantised_mmproj_file_is_read_too(written, converted):
    assert EXACT < reply_error("qwen3_5", written, converted["q8_0"], **REFERENCE) < ROUNDED


@pytest.mark.parametrize("mlp", [("ffn_up", "ffn_down"), ("ffn_down", "ffn_up")], ids=["usual", "swapped"])
def test_an_mmproj_file_may_name_its_mlps_matrices_either_way(written, tmp_path, mlp):
    folder, model = written("smolvlm")
    names, tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, 2), {}
    for name, values in model.state_dict().items():
        if name.startswith(("model.vision_model", "model.connector")):
            own = names.get_name(name, (".weight", ".bias"))
            tensors[re.sub("ffn_(up|down)", mlp["fc2" in name], own)] = values.numpy()
    config, (kernels, _) = read_family(folder / "model.safetensors").config(), select_kernels("cpu", "reference", None)
    path = write_projector(tmp_path / "mmproj.gguf", config.hidden_size, tensors)
    vision = read_projector(read_headers(path), {"general.architecture": "llama"}, config)
    tower = OpenTower(replace(vision, longest_edge=64), path).load(kernels)
    expected = OpenTower(*find_vision(folder / "model.safetensors", config)).load(kernels)
    assert tower(IMAGES[0], 1).equal(expected(IMAGES[0], 1))


@pytest.mark.parametrize(
    "options",
    [REFERENCE, {"device": "cpu"}, pytest.param({"device": "cuda"}, marks=pytest.mark.cuda)],
    ids=["reference", "cpu", "cuda"],
)
def test_smolvlms_published_tower_matches_transformers(options, smolvlm, smolvlm_tile):
    """Where the kernels are compiled, it may multiply in bfloat16, as the model was trained to."""
    kernels, _ = select_kernels(options["device"].replace("cuda", "cuda:0"), options.get("kernels", "auto"), None)
    weights = smolvlm / "model.safetensors"
    tower = OpenTower(*find_vision(weights, read_family(weights).config())).load(kernels)
    assert error(tower(IMAGES[0], 1).cpu(), smolvlm_tile) < (EXACT if options is REFERENCE else ROUNDED)


@pytest.fixture(scope="module")
def smolvlm_tile(smolvlm):
    """The embeddings of the second tile of the first image."""
    from transformers import AutoModel, Idefics3ImageProcessorPil

    tiles = Idefics3ImageProcessorPil.from_pretrained(smolvlm)([IMAGES[:1]], return_tensors="pt")["pixel_values"]
    with torch.no_grad():
        return (
            AutoModel.from_pretrained(smolvlm, dtype=torch.float32).get_image_features(tiles[:, 1:2]).pooler_output[0]
        )
