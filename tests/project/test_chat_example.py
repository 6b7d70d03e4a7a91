from itertools import islice

import numpy as np
import pytest
import torch

from benchmarks import decoding
from examples.chat import Llama

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 99}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2}
STRETCHED = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 64}
STRETCHED |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 1e4}


@pytest.mark.parametrize(
    "settings", [{}, {"head_dim": 16, "attention_bias": True, "rope_parameters": STRETCHED}]
)
def test_a_small_llama_generates_what_transformers_does(device, settings):
    import transformers

    torch.manual_seed(0)
    config = transformers.LlamaConfig(**SIZES, **settings, eos_token_id=None)
    theirs = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
    weights = {name: x.normal_(0, 0.3).numpy() for name, x in theirs.state_dict().items()}
    ours = Llama(config.to_dict(), weights, 512, device=device)
    for prompt in [5, 17, 3, 8], [5, 17, 3, 9]:  # the second reads only its last token
        expected = theirs.generate(torch.tensor([prompt]), max_new_tokens=8, do_sample=False)
        assert [*prompt, *islice(ours.generate(prompt), 8)] == expected[0].tolist()
    assert ours.step.cache_info().compiles == 2
    logits = ours.step(expected[0, -1:].numpy(), 11)[1]
    np.testing.assert_allclose(logits, theirs(expected).logits[0, -1], atol=2e-5)


def test_a_full_cache_ends_the_reply():
    model = decoding.Chat(decoding.SMALL_LLAMA | SIZES, 6)
    ours = Llama(model.config, model.weights(), model.capacity, device="cpu")
    assert len(list(ours.generate([1, 2, 3, 4]))) == 3
    assert not list(ours.generate(range(7)))


def test_four_bits_give_the_logits_of_the_rounded_weights(device):
    model = decoding.Chat(decoding.SMALL_LLAMA | SIZES | {"vocab_size": 1000}, 128, bits=4)
    np.testing.assert_allclose(model.our_step(device)(), model.expected_logits(), atol=2e-5)
