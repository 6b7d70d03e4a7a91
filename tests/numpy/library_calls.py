"""Ordinary calls of scikit-learn and SciPy, on our arrays and on NumPy's.

It prints, as JSON, what was wrong with each call on the default device.
It is a process of its own because SciPy reads SCIPY_ARRAY_API when it is imported.
"""

import contextlib
import io
import json
import os
import re
import traceback
import warnings
from pathlib import Path

import numpy as np

import mpsgraph.numpy as xp
from mpsgraph import Device, HostWarning

os.environ["SCIPY_ARRAY_API"] = "1"

import sklearn
from scipy import cluster, fft, integrate, ndimage, signal, special, stats
from sklearn import decomposition, linear_model, metrics, model_selection, preprocessing
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB

from examples import classify_digits

random = np.random.default_rng(0)
CLASSES = np.arange(60) % 3
POINTS = (random.normal(size=(60, 4)) * [3, 2, 1, 0.5] + CLASSES[:, None] * 2).astype(np.float32)
TARGETS = (POINTS @ [1, -2, 3, 0.5] + random.normal(size=60)).astype(np.float32)


def mixture(x):
    model = GaussianMixture(2, init_params="random", max_iter=3, tol=1e3, random_state=0)
    return model.fit(x).means_


CALLS = {
    "StandardScaler": lambda x, y, c: preprocessing.StandardScaler().fit_transform(x),
    "MinMaxScaler": lambda x, y, c: preprocessing.MinMaxScaler().fit_transform(x),
    "Normalizer": lambda x, y, c: preprocessing.Normalizer().fit_transform(x),
    "PolynomialFeatures": lambda x, y, c: preprocessing.PolynomialFeatures().fit_transform(x),
    "LabelEncoder": lambda x, y, c: preprocessing.LabelEncoder().fit_transform(c * 5),
    "PCA": lambda x, y, c: decomposition.PCA(2, svd_solver="full").fit_transform(x),
    "Ridge": lambda x, y, c: linear_model.Ridge(solver="svd").fit(x, y).predict(x),
    "LogisticRegression": lambda x, y, c: linear_model.LogisticRegression().fit(x, c).predict(x),
    "LinearDiscriminantAnalysis": lambda x, y, c: LinearDiscriminantAnalysis().fit(x, c).predict(x),
    "GaussianNB": lambda x, y, c: GaussianNB().fit(x, c).predict_proba(x),
    "GaussianMixture": lambda x, y, c: mixture(x),
    "train_test_split": lambda x, y, c: model_selection.train_test_split(x, random_state=0)[1],
    "rbf_kernel": lambda x, y, c: metrics.pairwise.rbf_kernel(x),
    "cosine_similarity": lambda x, y, c: metrics.pairwise.cosine_similarity(x),
    "r2_score": lambda x, y, c: metrics.r2_score(y, x[:, 2] * 3),
    "accuracy_score": lambda x, y, c: metrics.accuracy_score(c, c % 2),
    "fft.rfft": lambda x, y, c: fft.rfft(y),
    "fft.dct": lambda x, y, c: fft.dct(x),
    "special.softmax": lambda x, y, c: special.softmax(x, axis=1),
    "special.logsumexp": lambda x, y, c: special.logsumexp(x, axis=0),
    "special.erf": lambda x, y, c: special.erf(x),
    "stats.zscore": lambda x, y, c: stats.zscore(x),
    "stats.skew": lambda x, y, c: stats.skew(x),
    "stats.ttest_ind": lambda x, y, c: stats.ttest_ind(x[:30], x[30:]).pvalue,
    "stats.pearsonr": lambda x, y, c: stats.pearsonr(x[:, 0], y).statistic,
    "signal.fftconvolve": lambda x, y, c: signal.fftconvolve(y, x[0]),
    "ndimage.gaussian_filter": lambda x, y, c: ndimage.gaussian_filter(x, 1),
    "integrate.trapezoid": lambda x, y, c: integrate.trapezoid(x, axis=0),
    "cluster.vq.whiten": lambda x, y, c: cluster.vq.whiten(x),
}


def compare(call, device):
    with sklearn.config_context(array_api_dispatch=True):
        expected = call(POINTS, TARGETS, CLASSES)
        got = call(*(xp.asarray(a, device=device) for a in (POINTS, TARGETS, CLASSES)))
    if type(expected) is not float:
        assert type(got) is xp.ndarray and got.device == device, repr(got)
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), repr(got)
    np.testing.assert_allclose(np.asarray(got), expected, 0, 1e-4 * np.abs(expected).max())


def run_example(device):
    predicted, accuracy = classify_digits.classify(device)
    assert predicted.device == device and accuracy > 0.93, (predicted.device, accuracy)


def run_manual():
    page = Path(__file__).resolve().parents[2] / "docs" / "array-api.md"
    (source,) = re.findall(r"^```py\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(source, {})
    device, score = printed.getvalue().split()
    assert device == Device(None) and float(score) > 0.97, printed.getvalue()


def fault(function, *args):
    try:
        function(*args)
    except Exception:
        return traceback.format_exc()
    return None


if __name__ == "__main__":
    warnings.simplefilter("error", HostWarning)
    faults = {name: fault(compare, call, Device(None)) for name, call in CALLS.items()}
    print(
        json.dumps(
            faults
            | {"the example": fault(run_example, Device(None)), "the manual": fault(run_manual)}
        )
    )
