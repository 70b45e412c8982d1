"""The manual's commands and links, and the examples."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tpuc
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transcripts import PAGES, ROOT, Terminal


def opening(output: str) -> list[str]:
    """The first word, with numbers left out, if there is one."""
    return re.sub(r"0x\w+|\d+", "", output).split()[:1]


@pytest.mark.parametrize("page", PAGES)
def test_every_command_runs(page: str, tmp_path: Path) -> None:
    terminal = Terminal(tmp_path)
    terminal.replay((ROOT / page).read_text())
    # Figures and schedules change whenever the compiler is tuned, so only the kind of output is compared.
    for exchange in terminal.exchanges:
        if exchange.shown:
            assert opening(exchange.printed) == opening(exchange.shown), exchange.command


def test_every_link_leads_to_a_file() -> None:
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("spec/*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"


@pytest.mark.parametrize("name", ["dense", "transformer_block"])
def test_the_examples_hlo_is_as_jax_exports_it(name: str) -> None:
    assert run_example(f"{name}.py") == (ROOT / "examples" / f"{name}.hlo").read_text()


def run_example(script: str, *arguments: str | Path) -> str:
    return subprocess.check_output([sys.executable, ROOT / "examples" / script, *arguments], text=True)


def test_training_lowers_the_loss_as_jax_does() -> None:
    rows = re.findall(r"^ *\d+ +(\S+) +(\S+)$", run_example("train.py", "--steps=30"), re.MULTILINE)
    ours, theirs = np.array(rows, float).T
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert ours[-1] < 0.8 * ours[0]


def test_the_roofline_turns_where_the_published_one_does(tmp_path: Path) -> None:
    rows = [line.split() for line in run_example("roofline.py", "--plot", tmp_path / "plot.png").splitlines()]
    points = {(row[0], int(row[1])): row[2:] for row in rows if row and row[0] in ("bf16", "s8", "v5e", "v6e")}
    assert (points["bf16", 192][-1], points["bf16", 320][-1]) == ("HBM", "MXU")
    assert float(points["s8", 2048][0]) > 1.7 * float(points["bf16", 2048][0])
    assert float(points["v5e", 1025][0]) > 1.05 * float(points["v5e", 1024][0])
    # v6e's tile is twice as wide, so only every other step of 128 costs it a tile.
    v6e = {side: float(points["v6e", side][0]) for side in (1024, 1025, 1152, 1153)}
    assert v6e[1025] > 1.1 * v6e[1024] and v6e[1153] < 1.05 * v6e[1152]
    assert (tmp_path / "plot.png").stat().st_size > 0


def test_more_bandwidth_is_faster_in_the_sweep(tmp_path: Path) -> None:
    printed = run_example("sweep.py", "--plot", tmp_path / "plot.png")
    times = np.array([line.split()[2:] for line in printed.splitlines() if "GB/s" in line], float)
    assert (times[0] > times[-1]).all()
    assert (tmp_path / "plot.png").stat().st_size > 0


def test_flash_attention_with_its_best_blocks_comes_near_plain_attention(tmp_path: Path) -> None:
    printed = run_example("pallas_attention.py", "--plot", tmp_path / "plot.png")
    assert 1 < float(re.findall(r"(\S+) times plain", printed)[0]) <= 1.5
    assert (tmp_path / "plot.png").stat().st_size > 0


def test_a_larger_slice_trains_faster_under_each_parallelism(tmp_path: Path) -> None:
    printed = run_example("parallelism.py", "--layers=1", "--slices", "4x4x4", "4x4x8", "--plot", tmp_path / "plot.png")
    times = np.array([line.split()[-4] for line in printed.splitlines() if " v5p " in line], float).reshape(3, 2)
    assert (times[:, 0] > times[:, 1]).all() and (times[:, 0] < 2.1 * times[:, 1]).all()
    assert (tmp_path / "plot.png").stat().st_size > 0


def save_tokenizer(words: list[str], folder: Path) -> None:
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))


def test_a_small_gpt2_from_a_folder_generates_the_tokens_of_jax(tmp_path: Path) -> None:
    width, words = 64, [f"w{number}" for number in range(300)]
    random = np.random.default_rng(0)
    matrices = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    shapes: dict[str, tuple[int, ...]] = {"wte.weight": (len(words), width), "wpe.weight": (32, width)}
    for name in ["ln_f", *(f"h.{layer}.ln_{number}" for layer in (0, 1) for number in (1, 2))]:
        shapes |= {f"{name}.weight": (width,), f"{name}.bias": (width,)}
    for layer in (0, 1):
        for name, (rows, columns) in matrices.items():
            shapes[f"h.{layer}.{name}.weight"] = (rows * width, columns * width)
            shapes[f"h.{layer}.{name}.bias"] = (columns * width,)
    weights = {name: random.normal(0, 0.3, shape).astype("f") for name, shape in shapes.items()}
    save_file(weights, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"n_layer": 2, "n_head": 2, "n_embd": 64, "layer_norm_epsilon": 1e-5}')
    save_tokenizer(words, tmp_path)

    printed = run_example("gpt2/generate.py", "w5 w17 w200", "--model", tmp_path, "--tokens=8")
    assert "All 8 tokens equal those of JAX" in printed
    assert "\nv6e " in printed
    printed = run_example("gpt2/generate.py", "w5 w17 w200", "--model", tmp_path, "--tokens=8", "--devices=2")
    assert "All 8 tokens equal those of JAX" in printed


def test_a_small_llama_from_a_folder_answers_with_the_tokens_of_jax(tmp_path: Path) -> None:
    random, words = np.random.default_rng(0), [f"w{number}" for number in range(300)]
    matrices = {"self_attn.q": (64, 64), "self_attn.k": (32, 64), "self_attn.v": (32, 64), "self_attn.o": (64, 64)}
    matrices |= {"mlp.gate": (96, 64), "mlp.up": (96, 64), "mlp.down": (64, 96)}
    shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens": (300, 64), "model.norm": (64,), "lm_head": (300, 64)}
    for layer in (0, 1):
        shapes |= {f"model.layers.{layer}.{name}_proj": shape for name, shape in matrices.items()}
        shapes |= {f"model.layers.{layer}.{name}_layernorm": (64,) for name in ("input", "post_attention")}
    weights = {f"{name}.weight": random.normal(0, 0.3, shape).astype("f") for name, shape in shapes.items()}
    save_file(weights, tmp_path / "model.safetensors")
    sizes = {"num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 96, "vocab_size": 300}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "rope_theta": 10_000, "eos_token_id": -1}
    (tmp_path / "config.json").write_text(json.dumps(sizes | {"model_type": "llama", "rms_norm_eps": 1e-5}))
    save_tokenizer(words, tmp_path)

    printed = run_example("llama/chat.py", "w5 w17 w200", "--model", tmp_path, "--tokens=8")
    assert "All 8 tokens equal those of JAX" in printed


def test_an_8b_model_decodes_near_the_rate_of_hbm() -> None:
    small, large = (line.split() for line in run_example("llama/chips.py", "v2", "v5e").splitlines()[-2:])
    assert small[:6] == ["v2", "does", "not", "fit", "in", "HBM"]
    figures = tpuc.Target("v5e").figures
    bound = figures["hbm_gb_per_s"] * figures["hbm_efficiency"] / 15.0  # The layers and the head are 15.0 GB of bf16.
    wide, narrow = float(large[2]), float(large[4])
    assert 0.9 * bound < wide < bound and 1.8 * wide < narrow < 2 * wide
