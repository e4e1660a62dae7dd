import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from subpool_dgl.errors import InputError
from subpool_dgl.features import encoding as module
from subpool_dgl.features.encoding import MAX_CATEGORIES, ColumnEncoding

NAN = float("nan")


def make_frame(values):
    text = any(isinstance(value, str) for value in values)
    return pd.DataFrame({"x": pd.Series(values, dtype="category" if text else float)})


def encode_values(source, target=None):
    encoding = ColumnEncoding.fit([make_frame(source)], ["jan"])
    return encoding.transform(make_frame(source if target is None else target), "feb")


@pytest.mark.parametrize(
    "scale", [np.exp, lambda z: z * 1e300, lambda z: z * 1e-300, lambda z: 1.7e9 + 60 * z]
)
def test_any_scale_gives_normal_scores(scale):
    normal = np.random.default_rng(0).normal(size=3000)
    scores = encode_values(scale(4 * normal))[:, 0].numpy()
    assert np.abs(scores - normal).mean() < 0.05


floats = st.lists(st.floats(allow_infinity=False), min_size=1, max_size=20)


@given(floats, floats)
def test_features_are_bounded_and_json_round_trips(source, target):
    encoding = ColumnEncoding.fit([make_frame(source)], ["jan"])
    features = encoding.transform(make_frame(target), "feb")
    assert features.dtype == torch.float32 and features.shape == (len(target), encoding.width)
    assert features.abs().max() < 6
    stored = json.dumps(encoding.to_json(), allow_nan=False)
    assert ColumnEncoding.from_json(json.loads(stored)) == encoding


def test_values_outside_source_range_keep_order():
    scores = encode_values([1, 2, 3], [-1e300, -5, 1, 3, 4, 100, 1e300])[:, 0]
    assert (scores.diff() > 0).all()


def test_zeros_stay_zero_and_constant_encodes_to_zero():
    assert encode_values([0, 1, 1, 1]).tolist() == [[0, 0], [1, 0], [1, 0], [1, 0]]
    assert encode_values([0, 0, 0, 3, 90]).count_nonzero() == 2
    assert not encode_values([5, 5], [5, 1e9]).any()


def test_missing_value_is_flagged_even_if_source_had_none():
    assert encode_values([1, 2, 3], [NAN, 2]).tolist() == [[0, 1], [0, 0]]
    assert encode_values(["a", "b"], ["b", "new", None]).argmax(1).tolist() == [1, 2, 3]
    assert encode_values([NAN], ["word", None]).tolist() == [[1, 0], [0, 1]]


def test_vocabulary_keeps_most_frequent_categories():
    common = [f"z{i}" for i in range(MAX_CATEGORIES)]
    features = encode_values(common * 3 + ["rare"] * 2, ["z0", "rare"])
    assert features.shape[1] == MAX_CATEGORIES + 2
    assert features.argmax(1).tolist() == [0, MAX_CATEGORIES]
    assert encode_values([f"name {i}" for i in range(200)]).shape[1] == 2


def test_numeric_target_values_match_text_categories():
    source = ["007", "1", "2.50", "word"]
    assert encode_values(source, [7, 1, 2.5, 9, NAN]).argmax(1).tolist() == [0, 1, 2, 4, 5]
    assert encode_values(source, ["1.0", "7"]).argmax(1).tolist() == [1, 4]
    assert encode_values(source, [NAN]).argmax(1).tolist() == [5]


def test_numeric_column_rejects_text_and_infinity():
    assert torch.equal(encode_values([1, 7, 9], ["07", "NA"]), encode_values([1, 7, 9], [7, NAN]))
    with pytest.raises(InputError, match="feb: column 'x' holds 'many'"):
        encode_values([1, 2], ["1", "many"])
    with pytest.raises(InputError, match="feb: column 'x' holds an infinite"):
        encode_values([1, 2], [np.inf])


def test_columns_match_by_name():
    source = pd.DataFrame({"b": [1.0, 5.0], "a": pd.Categorical(["x", "y"])})
    encoding = ColumnEncoding.fit([source], ["jan"])
    assert (encoding.column_names, encoding.text_columns) == (("a", "b"), ("a",))
    target = source[["a", "b"]].assign(extra=np.inf)
    assert torch.equal(encoding.transform(target, "feb"), encoding.transform(source, "jan"))
    with pytest.raises(InputError, match="feb: lacks the feature 'b'"):
        encoding.transform(source[["a"]], "feb")
    with pytest.raises(InputError, match="dec: lacks the feature 'b'"):
        ColumnEncoding.fit([source[["a"]], source], ["dec", "jan"])


def test_sources_are_pooled():
    def fit_encoding(*sources):
        return ColumnEncoding.fit(list(map(make_frame, sources)), ["name"] * len(sources))

    assert fit_encoding([1, 2], [3, 50]) == fit_encoding([1, 2, 3, 50])
    assert fit_encoding([7, 8], ["007", "a"]) == fit_encoding(["007", "8", "a"])


def test_stored_form_has_fixed_meaning():
    number = {"kind": "number", "name": "n", "knots": [0, 10], "scores": [-1, 1]}
    text = {"kind": "text", "name": "t", "categories": ["a"]}
    encoding = ColumnEncoding.from_json({"columns": [number, text]})
    frame = pd.DataFrame({"n": [7.5, 99, NAN], "t": ["a", "b", None]})
    expected = [[0.5, 0, 1, 0, 0], [1, 0, 0, 1, 0], [0, 1, 0, 0, 1]]
    assert encoding.transform(frame, "feb").tolist() == expected
    for damaged in ({"kind": "date"}, {"knots": [0]}, {"scores": [0, NAN]}):
        with pytest.raises(InputError, match="damaged"):
            ColumnEncoding.from_json({"columns": [number | damaged]})


def test_oversized_matrix_raises(monkeypatch):
    monkeypatch.setattr(module, "MAX_ELEMENTS", 5)
    with pytest.raises(InputError, match="3 nodes with 2 encoded features"):
        encode_values([1, 2, 3])
