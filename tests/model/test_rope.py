import pytest

from tests.model.checkpoint_files import edit_config
from tests.model.oracle import EXACT, TOKENS, error, load, logits, refusal, run, transformers_logits
from tests.support.tiny import write_tiny_model

ORIGINAL = {"original_max_position_embeddings": 32}
SCALINGS = [
    {"type": "linear", "factor": 4.0},
    {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL},
    {"rope_type": "yarn", "factor": 4.0, **ORIGINAL},
    {"rope_type": "yarn", "factor": 4.0, "beta_fast": 4, "beta_slow": 0.5, "truncate": False, **ORIGINAL},
    {"rope_type": "yarn", "factor": 4.0, "attention_factor": 1.3, **ORIGINAL},
    {"rope_type": "yarn", "factor": 4.0, "mscale": 2.0, "mscale_all_dim": 0.5, **ORIGINAL},
]


@pytest.mark.parametrize("scaling", SCALINGS, ids=lambda scaling: " ".join(map(str, scaling.values())))
def test_scaling_matches_transformers_past_the_original_length(tmp_path, scaling):
    folder = write_tiny_model(tmp_path, context=128, config={"rope_scaling": scaling})
    expected = transformers_logits(folder)
    assert error(logits(folder), expected) < EXACT
    edit_config(folder, rope_scaling=..., rope_theta=..., rope_parameters=scaling | {"rope_theta": 10000})
    assert error(logits(folder), expected) < EXACT


@pytest.mark.parametrize("length", [20, 70])
def test_dynamic_scaling_is_that_of_a_text_as_long_as_the_context(tmp_path, length):
    folder = write_tiny_model(tmp_path, context=32, config={"rope_scaling": {"rope_type": "dynamic", "factor": 4.0}})
    tokens = TOKENS[:length]
    assert error(logits(folder, tokens, chunk=9, context=length), transformers_logits(folder, tokens)) < EXACT


@pytest.mark.parametrize(
    ("options", "theta", "factor"),
    [
        ({"compress_pos_emb": 4}, 10_000, 4),
        ({"rope_alpha": 3}, 10_000 * 3 ** (32 / 30), 1),
        ({"rope_theta": 500}, 500, 1),
        ({"rope_theta": 500, "rope_alpha": 3, "compress_pos_emb": 2}, 500 * 3 ** (32 / 30), 2),
    ],
)
def test_options_mean_what_they_do_in_exllama(tiny, options, theta, factor):
    found = logits(tiny, **options)
    edit_config(tiny, rope_theta=float(theta), rope_scaling={"rope_type": "linear", "factor": float(factor)})
    assert error(found, transformers_logits(tiny)) < EXACT


def test_a_new_context_keeps_the_weights_and_the_results(tiny):
    short, _ = load(tiny, context=16)
    longer = short.with_context(128)
    assert longer.layers[0] is short.layers[0]
    assert run(longer).equal(logits(tiny))
    assert longer.fingerprint == short.fingerprint


def test_the_fingerprint_changes_whenever_results_would(tiny):
    def fingerprint(**options):
        return load(tiny, **options)[0].fingerprint

    assert fingerprint() == fingerprint()
    changes = [{}, {"bits": 8}, {"bits": 4}, {"rope_alpha": 2}, {"rope_theta": 99}, {"compress_pos_emb": 2}]
    seen = [fingerprint(**options) for options in changes]
    edit_config(tiny, rope_scaling={"rope_type": "dynamic", "factor": 4})
    seen += [fingerprint(), fingerprint(context=1024)]
    write_tiny_model(tiny, seed=1)
    seen.append(fingerprint())
    assert len(set(seen)) == len(seen)


def test_a_context_past_the_models_reach_gets_a_note(tiny):
    assert "made for 512 tokens" in load(tiny, context=1024)[1].notes[0]
    assert load(tiny, context=1024, compress_pos_emb=2)[1].notes == ()


def test_unusable_settings_are_refused(tiny):
    assert "RoPE base" in refusal(tiny, rope_theta=0.5)
    edit_config(tiny, rope_scaling={"rope_type": "mrope"})
    assert "'mrope', not one of default, linear" in refusal(tiny)
    edit_config(tiny, rope_scaling={"rope_type": "longrope", "long_factor": [1.0]})
    assert "RoPE factors" in refusal(tiny)
