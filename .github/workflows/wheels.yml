# Builds wheels against the real SDKs, and tests them. On macOS the tests take in Metal if the
# runner has a GPU, and the CPU alone if it has none (B101-B103).
name: wheels

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, ubuntu-24.04]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install "cibuildwheel>=3,<4"
      - run: python -m cibuildwheel --output-dir wheelhouse
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ runner.os }}
          path: wheelhouse/*.whl

  test:
    needs: wheels
    # Each system needs only its own wheel, so the other's failure must not cost it its report.
    if: ${{ !cancelled() }}
    strategy:
      fail-fast: false
      matrix:
        os: [macos-14, macos-15, macos-26, ubuntu-24.04]
    runs-on: ${{ matrix.os }}
    # MPSGraph gives wrong results of its own on this runner (actions/runner-images#14380).
    continue-on-error: ${{ matrix.os == 'macos-26' }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          name: wheels-${{ runner.os }}
          path: wheelhouse
      - name: Install the wheel
        id: install
        run: python -m pip install wheelhouse/*cp312*.whl
      - name: Install the references and the tests' tools
        id: tools
        run: python -m pip install -r tests/requirements.txt
      - name: Check every op on every device, and time a few
        # The report needs nothing but the wheel.
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: mpsgraph check --bench --output report.txt
      - name: Check Metal under its validation layer
        # This is a run of its own, because the layer is slow and stops at the first misuse.
        if: ${{ !cancelled() && steps.install.outcome == 'success' && runner.os == 'macOS' }}
        env:
          MTL_DEBUG_LAYER: "1"
        run: mpsgraph check --output report-validated.txt
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report-${{ matrix.os }}
          path: report*.txt
      - name: Run the tests
        # A worker that Apple's code aborts is replaced, and its test fails.
        if: ${{ !cancelled() && steps.tools.outcome == 'success' }}
        run: python -m pytest --numprocesses 2 --max-worker-restart 200

  # mg.jit reads bytecode and NumPy's signatures, which change between releases.
  versions:
    needs: wheels
    if: ${{ !cancelled() }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", numpy: "numpy==2.0.0" }
          - { python: "3.13", numpy: numpy }
          - { python: "3.14", numpy: numpy }
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          name: wheels-Linux
          path: wheelhouse
      - name: Install the wheel
        env:
          NUMPY: ${{ matrix.numpy }}
          VERSION: ${{ matrix.python }}
        run: >-
          python -m pip install "$NUMPY" "dask[array,distributed]" pytest pytest-timeout scipy
          wheelhouse/*"cp${VERSION/./}"*.whl
      - run: mpsgraph check --output report.txt
      - run: python -m pytest tests/jit
