import tomllib

import pytest

from aoa.search_spaces import Choice, Float, Int, get_space
from aoa.studies.config.options import resolve_options
from aoa.studies.config.space_overrides import apply_space_overrides
from aoa.studies.reporting.reproduction import _format_toml
from aoa.trainers.errors import InputError

CONFIG = """study = "unet"
data = "../Straßen"
road-values = [1, 2]
trials = 9
[space]
optimizer = "sgd"
"""
SPACE = get_space("qdcnn")


def read_options(tmp_path, content, **options):
    (tmp_path / "study.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return resolve_options(options, tmp_path / "study.toml")


def test_flags_override_the_file_and_paths_start_at_the_file(tmp_path):
    options = read_options(tmp_path, CONFIG, trials=3, seed=None, bands="3,1")
    assert (options.study, options.trials, options.bands, options.road_values) == ("unet", 3, (3, 1), (1, 2))
    assert options.source.data == str(tmp_path.parent / "Straßen")


def test_bom_and_crlf_do_not_change_the_options(tmp_path):
    assert read_options(tmp_path, CONFIG.replace("\n", "\r\n").encode("utf-8-sig")) == read_options(tmp_path, CONFIG)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("trails = 3", "Did you mean 'trials'"),
        ("trials = 0", "trials"),
        ("trials = true", "trials"),
        ("learning_rate = 0.1", r"\[space\]"),
        ("[space]\ntrials = 3", "above"),
        ("timeout = nan", "timeout"),
        ('sampler = "tpee"', "'tpe'"),
        ("study = unet", "line 1"),
        ('data = "C:\\new\\roads"', "backslash"),
        ("format = 2", "Upgrade"),
        (CONFIG.encode("utf-16"), "UTF-8"),
        (" " * 2**21, "1 MiB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_file_error_names_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_options(tmp_path, content)


def test_overrides_fix_narrow_and_extend_a_space():
    overrides = {
        "optimizer": "sgd",
        "learning_rate": {"high": 1e-3},
        "batch_size": [4, 32],
        "dice_weight": {"low": 0, "high": 1, "start": 0.5},
        "momentum": {"choices": [0.8, 0.9]},
        "kernel_size": {"low": 8, "high": 40, "step": 8},
    }
    space = apply_space_overrides(SPACE, overrides)
    assert space.fixed == {"optimizer": "sgd"}
    assert "optimizer" not in space.parameters
    assert [space.parameters[name] for name in list(overrides)[1:]] == [
        Float(1e-4, 1e-3, 1e-3, log=True),
        Choice((4, 32), 32),
        Float(0.0, 1.0, 0.5),
        Choice((0.8, 0.9), 0.9),
        Int(8, 40, 24, step=8),
    ]
    assert tomllib.loads(f"space = {_format_toml(overrides)}")["space"] == overrides


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"learning_rate": [0.001, 0.1]}, "range or two choices"),
        ({"learning_rate": {"low": 0}}, "log scale"),
        ({"learning_rate": {"hihg": 1}}, "Did you mean 'high'"),
        ({"batch_size": {"low": 2.5}}, "integer"),
        ({"kernel_size": {"low": 8}}, "low and high"),
        ({"kernel_size": {"low": "8", "high": 9}}, "number"),
        ({"kernel_size": []}, "at least one"),
    ],
)
def test_invalid_override_error_names_the_cause(overrides, message):
    with pytest.raises(InputError, match=message):
        apply_space_overrides(SPACE, overrides)


def test_default_step_is_dropped_if_it_does_not_fit_the_new_bounds():
    assert apply_space_overrides(SPACE, {"width": {"low": 10, "high": 20}}).parameters["width"] == Int(10, 20, 16)


def test_relative_selection_is_searched_inside_data_first(tmp_path, monkeypatch):
    for directory in ("data/aaa", "aaa", "bbb", "configs/bbb"):
        (tmp_path / directory).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    source = resolve_options({"data": "data", "images": "aaa", "masks": "bbb"}).source
    assert (source.images, source.masks) == ("aaa", str(tmp_path / "bbb"))
    config = tmp_path / "configs/study.toml"
    for data_line, options in (('data = "../data"', {}), ("", {"data": "data"})):
        config.write_text(f'{data_line}\nimages = "a*"\nmasks = "bbb"')
        source = resolve_options(options, config).source
        assert (source.images, source.masks) == ("a*", str(tmp_path / "configs/bbb"))
