"""The zoo's models in PyTorch: those of `transformers`, and three that it lacks."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
import transformers as hf
from numpy.typing import NDArray
from torch import Tensor, nn

from .zoo import MODELS

_CLASSES = 1000
_ATTENTION = F.scaled_dot_product_attention


class _FirstResult(nn.Module):
    """A model of `transformers`, as a function of tensors."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return (self.model(x) if mask is None else self.model(x, attention_mask=mask))[0]


def _classifier(family: str, **settings: Any) -> nn.Module:
    config = getattr(hf, f"{family}Config")(num_labels=_CLASSES, **settings)
    return _FirstResult(getattr(hf, f"{family}ForImageClassification")(config))


def _unit(
    inputs: int, outputs: int, size: int = 1, act: Any = nn.ReLU, dilation: int = 1, **rest: int
) -> nn.Module:
    padding = size // 2 * dilation
    conv = nn.Conv2d(inputs, outputs, size, padding=padding, dilation=dilation, bias=False, **rest)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), act())


class _Gated(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x * super().forward(x.mean((2, 3), keepdim=True))


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        return x + y if x.shape == y.shape else y


class _Dense(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        features = [x]
        for layer in self:
            features.append(layer(torch.cat(features, 1)))
        return torch.cat(features, 1)


class _DeepLab(nn.Module):
    def __init__(self, width: int = 256) -> None:
        super().__init__()
        config = hf.MobileNetV2Config(output_stride=16, tf_padding=False)
        self.backbone = hf.MobileNetV2Model(config, add_pooling_layer=False)
        dilated = [_unit(320, width, 3, dilation=rate) for rate in (6, 12, 18)]
        self.pyramid = nn.ModuleList([_unit(320, width), *dilated])
        self.pooled = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(320, width, 1), nn.ReLU())
        self.merge, self.detail = _unit(5 * width, width), _unit(24, 48)
        both = width + 48
        separable = _unit(both, both, 3, groups=both), _unit(both, width)
        self.decoder = nn.Sequential(*separable, nn.Conv2d(width, 21, 1))

    def forward(self, x: Tensor) -> Tensor:
        def resized(y: Tensor, like: Tensor) -> Tensor:
            return F.interpolate(y, like.shape[2:], mode="bilinear")

        stages = self.backbone(x, output_hidden_states=True).hidden_states
        fine, coarse = stages[1], stages[-1]
        branches = [branch(coarse) for branch in self.pyramid]
        y = self.merge(torch.cat([*branches, resized(self.pooled(coarse), coarse)], 1))
        return resized(self.decoder(torch.cat([resized(y, fine), self.detail(fine)], 1)), x)


def resnet50() -> nn.Module:
    return _classifier("ResNet")


def mobilenet_v2() -> nn.Module:
    return _classifier("MobileNetV2")


def mobilenet_v3() -> nn.Module:
    # The window, the expanded, squeezed and output channels, and the stride.
    blocks = [
        (3, 16, 0, 16, 1), (3, 64, 0, 24, 2), (3, 72, 0, 24, 1), (5, 72, 24, 40, 2),
        (5, 120, 32, 40, 1), (5, 120, 32, 40, 1), (3, 240, 0, 80, 2), (3, 200, 0, 80, 1),
        (3, 184, 0, 80, 1), (3, 184, 0, 80, 1), (3, 480, 120, 112, 1), (3, 672, 168, 112, 1),
        (5, 672, 168, 160, 2), (5, 960, 240, 160, 1), (5, 960, 240, 160, 1),
    ]  # fmt: skip
    layers, inputs = [_unit(3, 16, 3, nn.Hardswish, stride=2)], 16
    for i, (size, wide, narrow, outputs, stride) in enumerate(blocks):
        act = nn.ReLU if i < 6 else nn.Hardswish
        block = [_unit(inputs, wide, 1, act)] if wide != inputs else []
        block.append(_unit(wide, wide, size, act, stride=stride, groups=wide))
        if narrow:
            squeeze, excite = nn.Conv2d(wide, narrow, 1), nn.Conv2d(narrow, wide, 1)
            block.append(_Gated(squeeze, nn.ReLU(), excite, nn.Hardsigmoid()))
        layers.append(_Residual(*block, _unit(wide, outputs, 1, nn.Identity)))
        inputs = outputs
    layers += [_unit(inputs, 960, 1, nn.Hardswish), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(960, 1280), nn.Hardswish(), nn.Linear(1280, _CLASSES))


def efficientnet() -> nn.Module:
    scale = {"width_coefficient": 1.0, "depth_coefficient": 1.0}
    network = _classifier("EfficientNet", image_size=224, hidden_dim=1280, **scale)
    # Its own window of 1280 x 1280 gives the same mean, but takes torch.compile 13 ms on a GPU.
    network.get_submodule("model.efficientnet").pooler = nn.AdaptiveAvgPool2d(1)
    return network


def convnext() -> nn.Module:
    return _classifier("ConvNext", layer_scale_init_value=0.5)


def regnet() -> nn.Module:
    stages = {"hidden_sizes": [48, 120, 336, 888], "depths": [2, 6, 17, 2]}
    return _classifier("RegNet", groups_width=24, **stages)


def densenet() -> nn.Module:
    def normed(inputs: int, outputs: int, size: int = 1) -> list[nn.Module]:
        conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
        return [nn.BatchNorm2d(inputs), nn.ReLU(), conv]

    layers, width = [_unit(3, 64, 7, stride=2), nn.MaxPool2d(3, 2, 1)], 64
    for stage, depth in enumerate((6, 12, 24, 16)):
        if stage:
            layers += [*normed(width, width // 2), nn.AvgPool2d(2)]
            width //= 2
        widths = range(width, width + 32 * depth, 32)
        layers.append(_Dense(nn.Sequential(*normed(w, 128), *normed(128, 32, 3)) for w in widths))
        width += 32 * depth
    layers += [nn.BatchNorm2d(width), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(width, _CLASSES))


def deeplab() -> nn.Module:
    return _DeepLab()


def vit() -> nn.Module:
    return _classifier("ViT", hidden_size=384, num_attention_heads=6, intermediate_size=1536)


def swin() -> nn.Module:
    return _classifier("Swin")


def distilbert() -> nn.Module:
    return _FirstResult(hf.DistilBertModel(hf.DistilBertConfig()))


def gpt2() -> nn.Module:
    return _FirstResult(hf.GPT2Model(hf.GPT2Config(use_cache=False)))


def t5() -> nn.Module:
    return _FirstResult(hf.T5EncoderModel(hf.T5Config()))


def whisper() -> nn.Module:
    return _FirstResult(hf.WhisperModel(hf.WhisperConfig()).encoder)


def wav2vec2() -> nn.Module:
    return _FirstResult(hf.Wav2Vec2Model(hf.Wav2Vec2Config()))


@torch.no_grad()
def settle(model: nn.Module, inputs: Sequence[NDArray[Any]]) -> nn.Module:
    """Give it biases, and batch norms with the statistics of these inputs, as training would."""
    norms = [m for m in model.eval().modules() if isinstance(m, nn.BatchNorm2d)]
    for name, parameter in model.named_parameters():
        if "bias" in name:  # the exporter would merge equal ones
            parameter.normal_(0, 0.02)
    for norm in norms:
        # Most values stay above zero, or rounding errors would grow from layer to layer.
        norm.weight.uniform_(0.4, 0.8)
        norm.bias.uniform_(0.2, 1.0)
        norm.momentum = 1.0
        norm.train()
    if norms:
        model(*map(torch.from_numpy, inputs))
    return model.eval().requires_grad_(False)


def build(name: str) -> nn.Module:
    """A model in float32, with the same weights at every call."""
    torch.manual_seed(0)
    return settle(globals()[name](), MODELS[name].inputs(2, "float32"))


def _attend(
    q: Tensor, k: Tensor, v: Tensor, attn_mask: Tensor | None = None, **rest: Any
) -> Tensor:
    """The exporter would make a mask of booleans float32, and with it every layer that follows."""
    if attn_mask is not None and attn_mask.dtype == torch.bool and q.dtype != torch.float32:
        kept, hidden = (torch.tensor(x, dtype=q.dtype, device=q.device) for x in (0, -torch.inf))
        attn_mask = torch.where(attn_mask, kept, hidden)
    return _ATTENTION(q, k, v, attn_mask, **rest)


@torch.no_grad()
def export(model: nn.Module, inputs: Sequence[NDArray[Any]], dtype: str, path: Path) -> None:
    """Write the model in this type, for inputs of these shapes."""
    device = "cuda" if dtype != "float32" and torch.cuda.is_available() else "cpu"
    tensors = tuple(torch.from_numpy(x).to(device) for x in inputs)
    with warnings.catch_warnings(action="ignore"):  # tracing fixes the shapes, as we want
        model = model.to(device, getattr(torch, dtype))
        with patch.object(F, "scaled_dot_product_attention", _attend):
            torch.onnx.export(model, tensors, str(path), dynamo=False, opset_version=17)
