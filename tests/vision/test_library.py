"""Pictures in the library, the cache and the planner."""

import shutil
from contextlib import closing

import pytest

import fireside
from fireside.engine.engine import Engine
from fireside.engine.picture_encoder import PictureEncoder
from fireside.errors import PictureError
from fireside.llm.local import LocalTransport
from fireside.llm.model import LLM
from fireside.model.vision.config import Idefics3Vision
from fireside.options import ModelOptions
from fireside.picture import open_picture
from fireside.text.chat_format import ChatFormat, load_chat_format
from fireside.text.messages import Message, join_parts
from fireside.text.pictures import split_pictures
from fireside.text.tokenizer import load_tokenizer
from tests.model.checkpoint_files import edit_config
from tests.support.vision import blotches, write_seeing

GREEDY = {"temperature": 0, "max_tokens": 4, "ignore_eos": True, "logprobs": 1}
FIRST, SECOND = blotches(80, 60, seed=1), blotches(80, 60, seed=2)


@pytest.fixture(scope="module", params=["smolvlm", "qwen3_5", "gemma4_12b"])
def folder(request, tmp_path_factory):
    write_seeing(folder := tmp_path_factory.mktemp("seeing"), request.param)
    return folder


@pytest.fixture
def tower_runs(monkeypatch):
    runs, make = [], PictureEncoder.__init__

    def counted(self, vision, tower):
        make(self, vision, lambda image, run: runs.append(run) or tower(image, run))

    monkeypatch.setattr(PictureEncoder, "__init__", counted)
    return runs


def started(folder, cache):
    engine = Engine(str(folder), ModelOptions(device="cpu", context=1024), cache_folder=cache)
    return closing(LLM(LocalTransport(engine)))


def test_a_picture_is_encoded_once_over_turns_edits_and_restarts(folder, tower_runs, tmp_path):
    with started(folder, tmp_path) as llm:
        chat = llm.session(**GREEDY)
        first = chat.send("What is it?", pictures=[FIRST])
        once = list(tower_runs)
        assert once == list(range(len(once))) != []
        assert chat.send("Why?").cached_tokens >= first.prompt_tokens
        llm.session(**GREEDY).send("Where is it?", pictures=FIRST)
        llm.session("Another start.", **GREEDY).send("What is it?", pictures=FIRST)
    with started(folder, tmp_path) as llm:
        again = llm.session(**GREEDY).send("What is it?", pictures=[FIRST])
    assert again.token_ids == first.token_ids
    assert tower_runs == once


def test_two_pictures_of_one_size_share_no_prefix(folder, tmp_path):
    with started(folder, tmp_path / "a") as llm:
        first, second = (llm.session(**GREEDY).send("What is it?", pictures=[each]) for each in (FIRST, SECOND))
        opening = llm.tokenizer.encode("<|im_start|>user\n" + llm.info.vision.layout(80, 60)[0])
    with started(folder, tmp_path / "b") as llm:
        alone = llm.session(**GREEDY).send("What is it?", pictures=[SECOND])
    assert second.cached_tokens <= len(opening)
    logprobs = [[each.logprob for each in result.logprobs] for result in (first, second, alone)]
    assert logprobs[0] != logprobs[1] == pytest.approx(logprobs[2], abs=1e-3)


def test_the_plan_counts_the_tower_unless_it_is_left_out(folder):
    seeing, blind = (fireside.plan(folder, device="cpu", vision=vision).placements[0] for vision in (True, False))
    assert seeing.weight_bytes - blind.weight_bytes > 100_000
    assert seeing.scratch_bytes > blind.scratch_bytes
    with fireside.load(folder, device="cpu", vision=False) as llm, pytest.raises(PictureError, match="cannot see"):
        llm.session().send("What is it?", pictures=[FIRST])


def test_a_model_whose_tower_does_not_fit_its_config_still_writes_and_says_why(folder, tmp_path):
    shutil.copytree(folder, copy := tmp_path / "copy")
    edit_config(copy, vision_config={"patch_size": 2})
    with pytest.warns(UserWarning, match="It sees no pictures"):
        llm = fireside.load(copy, device="cpu")
    with llm:
        assert llm.info.vision is None
        assert llm.generate("Hello", max_tokens=2, ignore_eos=True).token_ids


@pytest.fixture(scope="module")
def smolvlm_format(smolvlm):
    vision = Idefics3Vision(merge=4, output_size=576, image_size=512, longest_edge=2048)
    return load_chat_format(smolvlm, load_tokenizer(smolvlm), vision=vision)


@pytest.mark.parametrize("size", [(640, 480), (300, 1000), (2048, 9), (513, 512)])
def test_smolvlms_prompt_is_that_of_its_own_processor(smolvlm, smolvlm_format, size):
    from transformers import AutoTokenizer, Idefics3ImageProcessorPil, Idefics3Processor

    images = Idefics3ImageProcessorPil.from_pretrained(smolvlm, do_rescale=False, do_normalize=False, do_pad=False)
    processor = Idefics3Processor(images, AutoTokenizer.from_pretrained(smolvlm), image_seq_len=64)
    text = "<|im_start|>User:<image>What is it?<end_of_utterance>\nAssistant:"
    image = blotches(*size)
    message = Message("user", "What is it?", pictures=[open_picture(image)])
    assert smolvlm_format.encode([message]) == processor(text=text, images=[image])["input_ids"][0]


def test_pictures_keep_their_places_and_text_cannot_pass_for_one(smolvlm_format):
    first, second = map(open_picture, (FIRST, SECOND))
    content, pictures = join_parts(["<image> or \ufffc", second, "and", first, second])
    messages = [Message("system", "Look.", pictures=[first]), Message("user", content, pictures=pictures)]
    assert "[picture]Look.<end_of_utterance>\nUser: <image> or [picture]and[picture][picture]<" in (
        smolvlm_format.render(messages)
    )
    ids, found = split_pictures(smolvlm_format.encode(messages))
    assert [each.digest for each in found] == [each.digest for each in (first, second, first, second)]
    places = [place for each in found for run in each.runs for place in range(*run)]
    assert places == [place for place, token in enumerate(ids) if token == 49190]


def test_a_template_that_takes_only_lists_of_parts_works(smolvlm_format):
    source = (
        "{% for message in messages %}{{ message.role }}:{% for part in message.content %}"
        "{% if part.type == 'text' %}{{ part.text }}{% elif part.type == 'image' %}<image>{% endif %}"
        "{% endfor %}<end_of_utterance>{% endfor %}"
    )
    chat_format = ChatFormat("model", source, smolvlm_format.tokenizer, vision=smolvlm_format.vision)
    messages = [Message("user", "Hi"), Message("assistant", "Ho"), Message("user", "", pictures=[open_picture(FIRST)])]
    assert chat_format.render(messages).split("<end_of_utterance>") == ["user:Hi", "assistant:Ho", "user:[picture]", ""]
