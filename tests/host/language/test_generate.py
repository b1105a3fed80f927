"""What users do with a language model: prompts, sampling, stored programs, and bad input."""

import json
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import systolica
from systolica import LanguageModel, SystolicaError
from systolica.api.loading import is_checkpoint
from systolica.cli import main
from systolica.runtime.program_file import program_bytes
from systolica.runtime.sampling import Sampling
from systolica.runtime.text import Text
from tests.support.damage import with_checksum
from tests.support.language_models import END, TEMPLATE, byte_tokenizer, write_checkpoint

TINY = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("chatty")
    write_checkpoint(path, template=TEMPLATE, **TINY)
    return path


@pytest.fixture(scope="module")
def program(folder):
    return systolica.compile(folder, context=48)


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code, *capsys.readouterr()


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_chat_template_is_applied_unless_declined(program):
    tokenizer, model = byte_tokenizer(), LanguageModel(program)
    assert model.encode("{{ é }}") == tokenizer.encode("<s>user:{{ é }}</s><s>assistant:").ids
    assert model.encode("hi", chat=False) == tokenizer.encode("hi").ids
    assert model.encode("", chat=False) == [256]
    talk = [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}]
    assert model.encode(talk) == tokenizer.encode("<s>system:a</s><s>user:b</s><s>assistant:").ids


def test_a_character_is_streamed_only_once_it_is_whole():
    tokenizer = byte_tokenizer()
    decode = Text(tokenizer=tokenizer.to_str()).decoder(tokenizer.encode("x").ids)
    assert list(map(decode, tokenizer.encode("a€b").ids)) == ["a", "", "", "€", "b"]


def test_a_template_cannot_reach_python(program):
    text = replace(program.text, chat_template="{{ messages.__class__.__base__.__subclasses__() }}")
    with pytest.raises(SystolicaError, match=r"template fails.*unsafe"):
        text.encode("hi")


def test_an_answer_stops_at_the_end_token_the_limit_or_the_context(program):
    pieces = []
    long = systolica.generate(program, [5, 6, 7], on_text=lambda _, piece: pieces.append(piece))
    assert (len(long.tokens), long.answers[0].stopped_by) == (46, "context")
    assert END not in long.tokens and "".join(pieces) == long.text
    short = systolica.generate(program, [5, 6, 7], max_tokens=2)
    assert (short.tokens, short.answers[0].stopped_by) == (long.tokens[:2], "max_tokens")
    last = long.tokens[4]
    ending = replace(program, text=replace(program.text, end_tokens=(END, last)))
    (ended,) = systolica.generate(ending, [5, 6, 7]).answers
    assert ended.tokens == long.tokens[: long.tokens.index(last) + 1]
    assert ended.stopped_by == "end token"


@pytest.mark.parametrize(
    ("how", "shares"),
    [
        ({"temperature": 1.0}, [0.1, 0.5, 0.15, 0.25]),
        ({"temperature": 0.5}, np.array([0.01, 0.25, 0.0225, 0.0625]) / 0.345),
        ({"top_k": 2}, [0, 2 / 3, 0, 1 / 3]),
        ({"top_p": 0.8}, [0, 5 / 9, 1.5 / 9, 2.5 / 9]),
        ({"top_k": 3, "top_p": 0.8}, [0, 2 / 3, 0, 1 / 3]),
        ({"temperature": 1e-320}, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_with_their_probabilities(how, shares):
    logits, random = np.log([0.1, 0.5, 0.15, 0.25]), np.random.default_rng(0)
    counts = Counter(Sampling(**how).draw(logits, random) for _ in range(3000))
    assert [counts[k] / 3000 for k in range(4)] == pytest.approx(shares, abs=0.03)
    assert set(counts) == set(np.flatnonzero(shares))


def test_a_seed_repeats_an_answer_and_the_notes_say_who_drew(program):
    with LanguageModel(program) as model:
        a, b, c = (model.generate("x", max_tokens=8, temperature=2, seed=s) for s in (1, 1, 2))
        greedy, top = (model.generate("x", max_tokens=8, **how) for how in ({}, {"top_k": 1}))
    assert a.tokens == b.tokens != c.tokens and greedy.tokens == top.tokens
    assert "the host drew" in a.notes[0] and "seed 1" in a.notes[0]
    assert "the chip chose" in greedy.notes[0]


def test_the_commands_compile_generate_estimate_and_report(copy, tmp_path, capsys):
    stored, stats = tmp_path / "model.tpu", tmp_path / "stats.json"
    asked = ("--prompt", "hello", "--max-tokens", 5)
    status, answer, summary = command(capsys, "generate", copy, "--weights", "int4", *asked)
    assert status == 0 and "in int4 on edge-llm" in summary and "the chip chose" in summary
    assert command(capsys, "compile", copy, "--weights", "int4", "-o", stored)[0] == 0
    shutil.rmtree(copy)
    assert command(capsys, "generate", stored, *asked, "--stats", stats)[:2] == (0, answer)
    assert len(json.loads(stats.read_text())["tokens"]) == 5

    sizes = ("--context", 40)
    _, out, _ = command(capsys, "estimate", stored, *sizes, "--stats", stats)
    figures = json.loads(stats.read_text())
    assert f"Prefill: {figures['prefill_cycles']:,} cycles" in out and "Estimated:" in out
    assert f"Decoding: {figures['cycles_per_token']:,} cycles" in out
    assert figures["prefill_cycles"] > 2 * figures["prefill"]["batch_cycles"]
    assert command(capsys, "report", stored, *sizes, "-o", tmp_path / "page.html")[0] == 0
    for page in ("page.html", "page-prefill.html"):
        assert "0.attention" in (tmp_path / page).read_text()
    for other in ("run", "disasm"):
        status, _, error = command(capsys, other, stored)
        assert status == 1 and "language model" in error


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("x" * 300, {}, "318 tokens, and the context is 200"),
        ("x" * 30, {"context": 20}, "the context is 20"),
        ("x", {"context": 201}, "at most 200"),
        ([], {}, "empty"),
        ([1, 260], {}, "from 0 to 259, not 260"),
        ([1.5], {}, "whole number"),
        ("\udcff", {}, "not UTF-8"),
        ("x", {"weights": "int5"}, "unknown weight format"),
        ("x", {"config": "edge-256"}, "scalar_unit and float_lanes"),
        ("x", {"config": "edge-llm", "weights": "bfloat16"}, "--config v5e-mini"),
        ("x", {"temperature": float("nan")}, "temperature"),
        ("x", {"top_p": 0}, "top_p"),
        ("x", {"top_k": 0}, "top_k"),
        ("x", {"max_tokens": 0}, "max_tokens"),
    ],
)
def test_a_bad_request_is_refused_before_compiling(folder, prompt, options, message):
    done = []
    with pytest.raises(SystolicaError, match=message):
        systolica.generate(
            folder, prompt, **options, on_progress=lambda doing, _: done.append(doing)
        )
    assert not any("compiling" in doing for doing in done)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, "MambaForCausalLM"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "ForSequenceClassification"),
        ({"model_type": None, "architectures": None}, "architecture"),
        ({"hidden_act": "mish"}, "the activation 'mish'"),
        ({"rope_scaling": {"rope_type": "yarn"}}, "type 'yarn'"),
        ({"quantization_config": {"bits": 4}}, "already quantized"),
        ({"hidden_size": "32"}, "whole number as hidden_size"),
        ({"num_key_value_heads": 3}, "4 heads of size 8 that share 3"),
        ({"intermediate_size": 64}, r"gate_proj.weight' is BF16 of shape \(48, 32\)"),
        ({"num_hidden_layers": 10**9}, "no tensor 'model.layers.1"),
        ({"tie_word_embeddings": False}, "no tensor 'lm_head.weight'"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_by_name(copy, changes, message):
    edit(copy / "config.json", **changes)
    with pytest.raises(SystolicaError, match=message):
        systolica.generate(copy, "x")


@pytest.mark.parametrize(
    "name", ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
)
def test_a_file_that_is_cut_short_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-9])
    with pytest.raises(SystolicaError, match=name):
        systolica.generate(copy, "x")


def test_weights_must_be_finite_and_in_safetensors(copy):
    weights = load_file(path := copy / "model.safetensors")
    weights["model.embed_tokens.weight"][3, 3] = np.inf
    save_file(weights, path)
    with pytest.raises(SystolicaError, match=r"embed_tokens.*not finite"):
        systolica.compile(copy)
    path.rename(copy / "pytorch_model.bin")
    with pytest.raises(SystolicaError, match="save them as safetensors"):
        systolica.compile(copy)


def test_other_ways_to_save_a_checkpoint_give_the_same_program(copy, program):
    """Shards in float32, a template in its own file, new keys, a byte-order mark, and code."""
    weights, shards = load_file(copy / "model.safetensors"), {}
    (copy / "model.safetensors").unlink()
    for k, (name, values) in enumerate(weights.items()):
        shards[name] = f"model-{k}.safetensors"
        save_file({name: values.astype(np.float32)}, copy / shards[name])
    (copy / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    edit(copy / "tokenizer_config.json", chat_template=None)
    (copy / "chat_template.jinja").write_text(TEMPLATE)
    (copy / "custom.py").write_text("raise SystemExit")
    rope = {"rope_type": "default", "rope_theta": 500}
    edit(config := copy / "config.json", rope_theta=None, rope_parameters=rope)
    edit(config, auto_map={"AutoModelForCausalLM": "custom.Model"})
    config.write_text(config.read_text(), encoding="utf-8-sig")
    assert program_bytes(systolica.compile(copy, context=48)) == program_bytes(program)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"name":"score"', b'"name":"scorn"'),
        (b'"name":"starts"', b'"name":"stares"'),
        (b'"prefill_tokens":32', b'"prefill_tokens":16'),
        (b'"context":48', b'"context":-8'),
        (b'"start":0,', b'"start":4,'),
    ],
)
def test_a_stored_program_with_a_wrong_description_is_refused(program, tmp_path, old, new):
    whole = program_bytes(program)
    assert old in whole
    (path := tmp_path / "a.tpu").write_bytes(with_checksum(whole.replace(old, new)))
    with pytest.raises(SystolicaError, match="compile it again"):
        systolica.load_program(path)


def test_a_mistyped_file_is_not_sought_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    assert all(map(is_checkpoint, ["a/SmolLM2-135M", "meta-llama/Llama-3.2-1B", "a/b-v1.0"]))
    assert not any(map(is_checkpoint, ["kws", "a/kws.tflite", "models/kws", "models", "a/b/c"]))
