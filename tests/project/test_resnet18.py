"""The ResNet-18 example, against the same network in PyTorch."""

import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import mpsgraph as mg
from examples import resnet18


def torch_logits(weights, images):
    w = {name: torch.from_numpy(value) for name, value in weights.items()}

    def norm(x, name):
        parts = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(x, *(w[f"{name}.{part}"] for part in parts))

    x = F.conv2d(torch.from_numpy(images), w["conv1.weight"], stride=2, padding=3)
    x = F.max_pool2d(F.relu(norm(x, "bn1")), 3, 2, 1)
    for name in [f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)]:
        stride = 2 if f"{name}.downsample.0.weight" in w else 1
        y = F.relu(norm(F.conv2d(x, w[f"{name}.conv1.weight"], None, stride, 1), f"{name}.bn1"))
        y = norm(F.conv2d(y, w[f"{name}.conv2.weight"], None, 1, 1), f"{name}.bn2")
        if stride == 2:
            x = norm(F.conv2d(x, w[f"{name}.downsample.0.weight"], None, 2), f"{name}.downsample.1")
        x = F.relu(x + y)
    return F.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"]).numpy()


def checked_logits(weights, images, device):
    network = resnet18.compile_network(weights, batch=len(images), device=device)
    logits = np.asarray(network(images))
    expected = torch_logits(weights, images)
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    return logits


def run_example(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["resnet18.py", *map(str, arguments)])
    return resnet18.main()


@pytest.fixture(scope="module")
def published():
    try:
        return resnet18.published_weights(), resnet18.class_names()
    except resnet18.DownloadError as error:
        pytest.skip(str(error))


def test_logits_with_random_weights(device):
    images = np.random.default_rng(1).standard_normal((2, 3, 224, 224), np.float32)
    checked_logits(resnet18.random_weights(), images, device)


def test_published_weights_see_the_cat(device, published):
    weights, names = published
    logits = checked_logits(weights, resnet18.load_image(resnet18.default_photograph()), device)
    assert "cat" in names[logits.argmax()]


def test_only_a_real_device_is_timed(device, published, monkeypatch, capsys):
    assert run_example(monkeypatch, "--device", device) == 0
    printed = capsys.readouterr().out
    name = mg.Device(device).name
    assert printed.count("%") == 5
    assert name in printed
    assert (" ms " in printed) == ("stand-in" not in name)


def test_preprocessing_scales_and_then_crops():
    path = resnet18.default_photograph()
    with Image.open(path) as picture:
        crop = picture.resize((353, 235), Image.Resampling.BICUBIC).crop((64, 6, 288, 230))
    pixels = resnet18.load_image(path)[0].transpose(1, 2, 0) * resnet18.DEVIATION + resnet18.MEAN
    np.testing.assert_allclose(pixels * 255, np.asarray(crop), atol=1.01)


@pytest.mark.parametrize("contents", [None, b"", b"not a picture", b"\x89PNG\r\n\x1a\n\0\0"])
def test_a_bad_file_is_named(contents, tmp_path, monkeypatch, capsys):
    path = tmp_path / "photograph.png"
    if contents is not None:
        path.write_bytes(contents)
    assert run_example(monkeypatch, path, "--device", "cpu") == 1
    assert f"cannot read {path} as an image" in capsys.readouterr().err


def test_no_network_is_reported(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert run_example(monkeypatch, "--device", "cpu") == resnet18.EXIT_OFFLINE
    assert "No network" in capsys.readouterr().err
