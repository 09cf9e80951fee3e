import gc
import inspect
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import fireside

GREEDY = {"temperature": 0, "max_tokens": 12}
COUNTING = "1, 2, 3, 4,"


def is_idle(llm):
    status = llm._transport.engine.status()
    return (status.running, status.waiting, status.active_tokens) == (0, 0, 0)


def engine_threads():
    return sum(thread.name == "fireside-engine" for thread in threading.enumerate())


def test_generate(llm):
    result = llm.generate(COUNTING, **GREEDY)
    assert result.text == str(result) == " 5, 6, 7, 8,"
    assert llm.tokenizer.decode(result.token_ids) == result.text
    assert (result.finish_reason, result.prompt_tokens) == ("length", len(llm.tokenizer.encode(COUNTING)))
    again = llm.generate(llm.tokenizer.encode(COUNTING), **GREEDY)
    assert (again.text, again.cached_tokens) == (result.text, result.prompt_tokens - 1)


def test_a_batch_gives_what_each_prompt_gives_alone(llm):
    prompts = ["Once upon", COUNTING, "The capital of France is"]
    batch = llm.generate(prompts, **GREEDY)
    assert [result.text for result in batch] == [llm.generate(prompt, **GREEDY).text for prompt in prompts]
    assert "Paris" in batch[2].text
    assert llm.generate([]) == []


def test_streamed_pieces_are_whole_characters_that_join_to_the_text(llm):
    prompt = "猫が好き🐈猫が好き🐈猫が好き🐈猫が"
    stream = llm.stream(prompt, **GREEDY)
    pieces = list(stream)
    assert "".join(pieces) == stream.result.text == llm.generate(prompt, **GREEDY).text
    assert stream.result.text.startswith("好き🐈")
    assert len(pieces) < len(stream.result.token_ids)


@pytest.mark.parametrize(
    ("stop", "text", "reason"),
    [("6, 7", " 5, ", "stop"), (["x", "7"], " 5, 6, ", "stop"), ("8, 9", " 5, 6, 7, 8,", "length")],
)
def test_stop_strings(llm, stop, text, reason):
    stream = llm.stream(COUNTING, stop=stop, **GREEDY)
    assert ("".join(stream), stream.result.finish_reason) == (text, reason)


def test_settings_may_be_numpy_values_and_one_phrase_needs_no_list(llm):
    five, seven = (llm.tokenizer.encode(digit)[0] for digit in "57")
    settings = {"temperature": np.float64(0), "max_tokens": np.int64(2)}
    assert llm.generate(COUNTING, **settings).text == " 5"
    assert "7" in llm.generate(COUNTING, logit_bias={np.int64(seven): np.float32(100)}, **settings).text
    assert "5" not in llm.generate(COUNTING, banned_tokens=torch.tensor([five]), **settings).text
    assert "5" not in llm.generate(COUNTING, banned_phrases="5", **settings).text


def test_a_notebook_can_complete_the_options(llm):
    session = llm.session()
    for call in llm.generate, llm.stream, llm.session, session.send, session.stream:
        assert inspect.signature(call).parameters["max_tokens"].default == 1024
    for call in fireside.load, fireside.plan:
        assert inspect.signature(call).parameters["bits"].default == "auto"


def test_token_healing_finishes_a_broken_word(llm):
    prompt = "The capital of France is Par"
    healed = llm.generate(prompt, token_healing=True, temperature=0, max_tokens=1)
    assert healed.text == "is"
    assert llm.tokenizer.decode(healed.token_ids) == " Paris"


def test_logits_and_logprobs_agree(llm):
    tokens = llm.tokenizer.encode("Once upon")
    logits = llm.logits(torch.tensor(tokens))
    assert (logits.shape, logits.dtype) == ((2, llm.info.vocabulary), torch.float32)
    (entry,) = llm.generate(tokens, temperature=0, max_tokens=1, logprobs=2).logprobs
    assert entry.token_id == logits[-1].argmax()
    assert entry.logprob == pytest.approx(logits[-1].log_softmax(0).max().item(), abs=1e-4)


def test_sessions_remember_apart_and_read_only_the_new_turn(llm):
    turns = {}
    for name in ("Alice", "Bob"):
        session = llm.session(system="Be brief.", temperature=0, max_tokens=24)
        turns[name] = session, session.send(f"My name is {name}.")
    for name, (session, first) in turns.items():
        second = session.send("What is my name?")
        assert name in second.text
        assert second.cached_tokens >= first.prompt_tokens + len(first.token_ids) - 1
        assert [message.role for message in session.messages] == ["system", *["user", "assistant"] * 2]


def test_a_reply_goes_on_past_the_edge_of_the_context(tiny):
    with fireside.load(tiny, context=128) as llm:
        session = llm.session(system="Hi.", ignore_eos=True, seed=1)
        for _ in range(3):
            result = session.send("Go on.", max_tokens=300)
            assert (len(result.token_ids), result.finish_reason) == (300, "length")
        with pytest.raises(fireside.ContextLengthError, match="message takes"):
            session.send("word " * 500)
        assert len(session.messages) == 7


def test_resizing_changes_only_what_is_named(tiny):
    with fireside.load(tiny, context=128, prefill_chunk=16) as llm:
        llm.resize(context=256)
        assert (llm.info.context, llm.info.plan.prefill_chunk) == (256, 16)
        llm.resize(prefill_chunk=8)
        assert (llm.info.context, llm.info.plan.prefill_chunk) == (256, 8)
        llm.resize(context=64)
        assert (llm.info.context, llm.info.plan.prefill_chunk) == (64, 8)


def test_a_dropped_stream_stops_and_its_session_keeps_what_came(llm):
    session = llm.session()
    for text in session.stream("Tell a long story.", ignore_eos=True, temperature=0):
        first = text
        break
    assert is_idle(llm)
    assert session.messages[-1].content == first


def test_a_stream_stops_at_the_end_of_its_block(llm):
    with llm.stream("Once upon", ignore_eos=True) as stream:
        next(stream)
    assert is_idle(llm)
    assert stream.result.finish_reason == "cancelled"


def test_a_new_turn_stops_the_one_still_streaming(llm):
    session = llm.session(temperature=0)
    earlier = session.stream("Tell a long story.", ignore_eos=True)
    next(earlier)
    session.send("Stop.", max_tokens=2)
    assert earlier.result.finish_reason == "cancelled"
    assert [message.content for message in session.messages[::2]] == ["Tell a long story.", "Stop."]


def test_ctrl_c_stops_a_reply_and_leaves_the_model_usable(llm, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    def press_once_it_runs():
        while is_idle(llm):
            pass
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=press_once_it_runs).start()
    with pytest.raises(KeyboardInterrupt):
        llm.generate(["Once upon", "Twice upon"], ignore_eos=True, max_tokens=None)
    assert is_idle(llm)
    assert llm.generate(COUNTING, **GREEDY).text.startswith(" 5, 6")


def test_threads_share_a_model(llm):
    with ThreadPoolExecutor(4) as threads:
        texts = list(threads.map(lambda n: llm.generate(f"{n}, {n + 1}, {n + 2},", **GREEDY).text[:2], range(1, 5)))
    assert texts == [" 4", " 5", " 6", " 7"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda llm: llm.generate("a", temprature=1), "Did you mean 'temperature'"),
        (lambda llm: llm.stream("a", top_p=2), "top_p.*at most 1"),
        (lambda llm: llm.generate("a", max_tokens=0), "max_tokens.*at least 1"),
        (lambda llm: llm.generate("a", temperature=float("nan")), "temperature"),
        (lambda llm: llm.generate(None), "Expected text"),
        (lambda llm: llm.generate(""), "prompt is empty"),
        (lambda llm: llm.session(sed=1), "Did you mean 'seed'"),
        (lambda llm: llm.session().send(5), "must be text"),
        (lambda llm: llm.generate(b"Once"), "Expected text.*b'Once'"),
        (lambda llm: llm.logits([[1, 2]]), "flat list"),
        (lambda llm: llm.logits("Once"), "Expected a flat list"),
        (lambda llm: llm.resize(context=0), "context.*at least 1"),
        (lambda _: fireside.load("x", contex=5), "Did you mean 'context'"),
        (lambda _: fireside.load("x", prompt_format="chatlm"), "Did you mean 'chatml'"),
        (lambda _: fireside.load("x", bits=5), "bits.*4, 8, 16 or 'auto'"),
        (lambda _: fireside.load("x", device="cuda:99"), "no device cuda:99.*cpu"),
        (lambda _: fireside.load("x", device="gpu"), "Unknown device 'gpu'.*auto, cpu"),
    ],
)
def test_mistakes_name_their_mend(llm, call, message):
    with pytest.raises(fireside.FiresideError, match=message):
        call(llm)


def test_the_reference_kernels_say_so_and_the_fallback_announces_itself(tiny, monkeypatch):
    with fireside.load(tiny, kernels="reference") as llm:
        assert llm.info.kernels == "reference"

    def unavailable(_):
        raise fireside.errors.DeviceError("They were not built.")

    monkeypatch.setattr("fireside.kernels.cpu.CpuKernels", unavailable)
    with pytest.warns(UserWarning, match=r"plain PyTorch.*not built"):
        llm = fireside.load(tiny, device="cpu")
    with llm:
        assert llm.info.kernels == "reference"
        assert len(llm.generate("a", max_tokens=3, ignore_eos=True).token_ids) == 3


@pytest.mark.parametrize(
    ("patience", "options", "is_shown"),
    [(0, {"bits": 4}, True), (1e6, {"bits": 4}, False), (0, {"bits": 16}, False), (0, {"on_progress": id}, False)],
)
def test_only_a_long_wait_shows_its_progress(tiny, monkeypatch, capsys, patience, options, is_shown):
    monkeypatch.setattr("fireside.progress_display.PATIENCE_SECONDS", patience)
    fireside.load(tiny, **options).close()
    output, errors = capsys.readouterr()
    assert (output, bool(errors), "Quantizing" in errors) == ("", is_shown, is_shown)


def test_a_download_in_a_notebook_without_widgets_warns_of_nothing(monkeypatch):
    in_a_notebook = """
import sys, types
from fireside.errors import ModelError
from fireside.loader.fetching import fetch_weights
sys.modules["ipykernel.zmqshell"] = sys.modules["IPython"] = types.SimpleNamespace(get_ipython=object)
sys.modules["ipywidgets"] = None
try:
    fetch_weights("owner/absent")
except ModelError as error:
    print(error)
"""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    result = subprocess.run([sys.executable, "-c", in_a_notebook], capture_output=True, text=True, check=True)
    assert "is not downloaded yet" in result.stdout
    assert result.stderr == ""


@pytest.mark.parametrize("ids", [5, torch.tensor(5), "text", [[5, 6]], torch.tensor([[5, 6]]), [0.5]])
def test_decoding_what_is_no_list_of_ids_says_so(llm, ids):
    with pytest.raises(fireside.FiresideError, match="Expected a flat list of token ids"):
        llm.tokenizer.decode(ids)


@pytest.mark.parametrize("text", [["a", "b"], b"a", None])
def test_encoding_what_is_no_text_says_so(llm, text):
    with pytest.raises(fireside.FiresideError, match="must be text"):
        llm.tokenizer.encode(text)


def test_a_load_that_lacks_memory_names_the_model_that_holds_it(tiny, monkeypatch):
    def notes():
        with pytest.raises(fireside.FiresideError, match="room for") as refusal:
            fireside.load(tiny, device="cpu")
        return "".join(getattr(refusal.value, "__notes__", ()))

    with fireside.load(tiny, device="cpu") as earlier:
        monkeypatch.setattr("fireside.loader.device_memory.free_host_bytes", lambda: 0)
        assert f"{earlier.info.name} is still loaded" in notes()
    assert earlier.info.name not in notes()


def test_closing_or_dropping_a_model_ends_its_thread(tiny):
    before = engine_threads()
    with fireside.load(tiny) as llm:
        assert engine_threads() == before + 1
    with pytest.raises(fireside.FiresideError, match="closed"):
        llm.generate("a")
    fireside.load(tiny)
    gc.collect()
    assert engine_threads() == before


def test_importing_fireside_loads_neither_torch_nor_flask():
    code = "import sys, fireside; print('torch' in sys.modules); fireside.load; print('flask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split() == ["False"] * 2


def test_loading_leaves_the_garbage_collector_as_it_was(tiny, request):
    request.addfinalizer(gc.enable)
    gc.disable()
    gc.unfreeze()
    fireside.load(tiny).close()
    assert (gc.isenabled(), gc.get_freeze_count()) == (False, 0)


def test_a_batch_is_read_while_it_is_generated(llm, monkeypatch):
    start, order = llm._transport.start, []

    def watched(request):
        events, cancel = start(request)
        return (order.append(request.prompt) or event for event in events), cancel

    monkeypatch.setattr(llm._transport, "start", watched)
    llm.generate(["a", "b", "c"], max_tokens=4, ignore_eos=True)
    assert order[:6] == ["a", "b", "c"] * 2
