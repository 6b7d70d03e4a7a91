"""Works out the inputs' shapes from `--shape`, which names an input or a symbolic extent."""

from __future__ import annotations

from collections.abc import Sequence

from .models import Model, Shapes, what_it_takes

# Each `--shape`, with its alternatives.
NamedShapes = Sequence[tuple[str, list[tuple[int, ...]]]]


def sets_of(named: NamedShapes) -> list[Shapes]:
    """The first alternative of each name, then the second of each, and so on."""
    counts = {len(shapes) for _, shapes in named} - {1}
    if len(counts) > 1:
        raise ValueError("each --shape must have one value, or as many as the others")
    count = max(counts, default=1)
    return [{name: shapes[i % len(shapes)] for name, shapes in named} for i in range(count)]


def only_set(named: NamedShapes) -> Shapes:
    """For a command that takes no alternatives."""
    first, *others = sets_of(named)
    if others:
        raise ValueError("only export takes several values for one --shape")
    return first


def _terms(symbol: str) -> list[str]:
    """Exporters name an extent such as "past_length + 1" by its sum."""
    return [term.strip() for term in symbol.split("+")]


def _decoder_symbols(model: Model) -> tuple[str, str, str] | None:
    """The lengths of a text decoder's mask, its cache and its new tokens, by their usual inputs."""
    inputs = model.inputs
    mask, tokens = (
        inputs.get("attention_mask"),
        inputs.get("input_ids", inputs.get("inputs_embeds")),
    )
    cache = next((inputs[name] for name in inputs if name.startswith("past")), None)
    if not (mask and tokens and cache and cache.symbols):
        return None
    found = mask.symbols.get(1, ""), cache.symbols[max(cache.symbols)], tokens.symbols.get(1, "")
    return found if len({"", *found}) == 4 else None


def resolve(model: Model, given: Shapes, unknown: int = -1) -> dict[str, tuple[int, ...]]:
    """The shape of each input that has a rank. An extent that nothing settles is `unknown`.

    An input's shape settles its symbols for the inputs that share them.
    """
    symbols = {s for each in model.inputs.values() for s in each.symbols.values()}
    symbols |= {term for symbol in symbols for term in _terms(symbol) if not term.isdecimal()}
    values: dict[str, int] = {}
    for name, shape in given.items():
        if name in model.inputs:
            pairs = model.inputs[name].symbols.items()
            values = {symbol: shape[axis] for axis, symbol in pairs if axis < len(shape)} | values
        elif name in symbols:
            if len(shape) != 1:
                raise ValueError(f"{name!r} is one extent, so it takes one number, not {shape}")
            values[name] = shape[0]
        elif name not in model.optional_inputs:
            raise ValueError(f"no input or extent is named {name!r}; {what_it_takes(model)}")
    if lengths := _decoder_symbols(model):
        total, past, new = lengths
        cached, added = values.get(past, unknown), values.get(new, unknown)
        if total in values and added != -1:
            values.setdefault(past, max(values[total] - added, 0))
        elif -1 not in (cached, added):
            values[total] = cached + added

    def extent(declared: int, symbol: str) -> int:
        if declared >= 0 or symbol in values:
            return values.get(symbol, declared)
        terms = [int(t) if t.isdecimal() else values.get(t, unknown) for t in _terms(symbol)]
        return -1 if -1 in terms else sum(terms)

    derived = {
        name: tuple(
            extent(size, each.symbols.get(axis, "")) for axis, size in enumerate(each.shape)
        )
        for name, each in model.inputs.items()
        if each.shape is not None
    }
    return derived | {name: shape for name, shape in given.items() if name in model.inputs}
