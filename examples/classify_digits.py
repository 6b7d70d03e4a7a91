"""Classifies handwritten digits with scikit-learn, on arrays that stay on the device.

SciPy and scikit-learn compute with any array that follows the array API standard, once they are
told to. Here SciPy takes each image's spectrum, and scikit-learn fits a classifier to the spectra.
Needs `pip install scikit-learn`.
"""

from __future__ import annotations

import argparse
import os

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it when it is imported

import scipy.fft
import sklearn
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import mpsgraph.numpy as xp


def classify(device: str | None = None) -> tuple[xp.ndarray, float]:
    """The predicted digits of a quarter of the images, and the share of them that are right."""
    digits = load_digits()
    images = xp.asarray(digits.images, dtype=xp.float32, device=device)  # Metal has no float64
    labels = xp.asarray(digits.target, device=device)

    spectra = xp.reshape(scipy.fft.rfftn(images, axes=(1, 2)), (len(images), -1))
    features = xp.concat([spectra.real, spectra.imag], axis=1)

    with sklearn.config_context(array_api_dispatch=True):
        x_train, x_test, y_train, y_test = train_test_split(features, labels, random_state=0)
        model = make_pipeline(PCA(40, svd_solver="full"), LinearDiscriminantAnalysis())
        predicted = model.fit(x_train, y_train).predict(x_test)
    return predicted, float(xp.mean(predicted == y_test, dtype=xp.float32))


def main() -> None:
    """Prints the first predictions and the accuracy."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    predicted, accuracy = classify(parser.parse_args().device)
    print(f"{predicted[:10].tolist()}... on {predicted.device}: {accuracy:.1%} are right")


if __name__ == "__main__":
    main()
