import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from examples import generate_text, train_digits


def test_digits_train_to_97_percent_and_resume_exactly(device, tmp_path, capsys):
    straight, accuracy = train_digits.train(4, device=device)
    assert accuracy > 0.97
    assert "epoch 4/4" in capsys.readouterr().out

    train_digits.train(2, tmp_path / "checkpoint", device)
    resumed, _ = train_digits.train(4, tmp_path / "checkpoint", device)
    assert "resuming after epoch 2" in capsys.readouterr().out
    assert resumed.variables.keys() == straight.variables.keys()
    for name, variable in straight.variables.items():
        np.testing.assert_array_equal(resumed.variables[name].value, variable.value, name)


def assert_same_greedy_tokens(config, weights, prompt, count, device):
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**config)).eval()
    if weights is None:
        weights = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    else:
        model.load_state_dict({k: torch.from_numpy(v) for k, v in weights.items()}, strict=False)
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    exe = generate_text.build(weights, model.config.to_dict(), len(prompt) + count, device)
    assert [*prompt, *generate_text.generate(exe, prompt, count)] == expected[0].tolist()
    assert exe.cache_info().compiles == 2


def test_a_small_gpt2_generates_what_transformers_does(device):
    torch.manual_seed(0)
    config = {"n_embd": 32, "n_head": 4, "n_layer": 2, "vocab_size": 99, "initializer_range": 0.3}
    config |= {"bos_token_id": None, "eos_token_id": None}
    assert_same_greedy_tokens(config, None, [5, 17, 3], 12, device)


def test_distilgpt2_generates_what_transformers_does():
    try:
        files = [generate_text.fetch(name) for name in ("config.json", "model.safetensors")]
    except OSError as error:
        pytest.skip(f"the published weights cannot be fetched: {error}")
    prompt = [464, 1266, 1517, 546, 257, 3049, 3644, 318]
    config = json.loads(Path(files[0]).read_text())
    assert_same_greedy_tokens(config, load_file(files[1]), prompt, 24, "cpu")
