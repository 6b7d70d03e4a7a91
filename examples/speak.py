"""Writes speech to a WAV file, with a Piper voice from ONNX.

Needs `pip install onnx huggingface_hub`, and the program espeak-ng, which turns text into phonemes
(`brew install espeak-ng` or `apt install espeak-ng`).
"""

import argparse
import json
import re
import shutil
import subprocess
import wave
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import mpsgraph.onnx

VOICES = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PAUSE_SECONDS = 0.2


class Voice:
    def __init__(self, device: str | None = None) -> None:
        self.config = json.loads(Path(hf_hub_download(VOICES, f"{VOICE}.json")).read_bytes())
        self.session = mpsgraph.onnx.load(hf_hub_download(VOICES, VOICE), device)

    def phonemes(self, text: str) -> Iterator[str]:
        """Those of each sentence. espeak-ng drops punctuation, which the voice needs back."""
        command = ["espeak-ng", "-q", "--ipa", "--stdin", "-v", self.config["espeak"]["voice"]]
        for sentence in re.split(r"(?<=[.!?])\s+", text.strip()):
            clauses = subprocess.check_output(command, input=sentence, encoding="utf-8")
            if spoken := ", ".join(filter(None, map(str.strip, clauses.splitlines()))):
                yield spoken + (sentence[-1] if sentence[-1] in "!?" else ".")

    def samples(self, phonemes: str) -> np.ndarray:
        """The sound of one sentence, between -1 and 1."""
        table, settings = self.config["phoneme_id_map"], self.config["inference"]
        # The voice was trained with marks for the start and the end, and a gap between any two.
        marked = "_".join(["^", *(phoneme for phoneme in phonemes if phoneme in table), "$"])
        ids = [number for symbol in marked for number in table[symbol]]
        scales = [settings[name] for name in ("noise_scale", "length_scale", "noise_w")]
        feeds = {"input": [ids], "input_lengths": [len(ids)], "scales": scales}
        return self.session.run(None, feeds)[0].ravel()

    def write(self, sentences: Iterable[str], path: Path) -> None:
        """Speaks sentences of phonemes into a file."""
        rate = self.config["audio"]["sample_rate"]
        sounds = [np.pad(self.samples(s), (0, int(PAUSE_SECONDS * rate))) for s in sentences]
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            for sound in sounds:
                file.writeframes((sound.clip(-1, 1) * 32767).astype(np.int16).tobytes())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="Hello! This voice was computed by a graph.")
    parser.add_argument("--output", type=Path, default=Path("speech.wav"))
    parser.add_argument("--device")
    arguments = parser.parse_args()
    if not shutil.which("espeak-ng"):
        parser.error("the program espeak-ng is not installed")
    voice = Voice(arguments.device)
    voice.write(voice.phonemes(arguments.text), arguments.output)
    print(f"wrote {arguments.output}")
