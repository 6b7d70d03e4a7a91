import numpy as np

from examples import train_digits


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
