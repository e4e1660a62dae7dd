"""Periods of a dated log: their edges, nodes and labels, and that the future is never read."""

import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import subpool_dgl as sp
from subpool_dgl.cli import main
from subpool_dgl.data.container import AUDIT_KEY, EARLIER_LABEL_KEY
from subpool_dgl.data.fingerprint import compute_graph_digest
from subpool_dgl.data.io.tables import directory_reading
from subpool_dgl.data.loading import list_input_files, load, load_transfer
from subpool_dgl.data.ordering import sort_by_id
from subpool_dgl.data.periods import AFTER_LAST, BEFORE_FIRST, BUNCHING, BUSIEST_DAY
from subpool_dgl.data.perturbation import perturb_edges
from subpool_dgl.data.tensors import find_feature_keys
from subpool_dgl.errors import InputError
from subpool_dgl.grid.config import Cell
from subpool_dgl.grid.loader import Loader
from tests.data.test_tables_forms import list_id_pairs

BANK = Path(__file__).parents[2] / "examples" / "bank"
JANUARY = "@2026-01..2026-02"
DAYS = pd.to_datetime(["2025-12-31", "2026-01-01", "2026-01-11", "2026-01-21", "2026-02-01"])
ENDPOINTS = {"src": list("abbcd"), "dst": list("ebcde")}
EDGES = pd.DataFrame({**ENDPOINTS, "day": DAYS})
IN_JANUARY = [("b", "b"), ("b", "c"), ("c", "d")]


@pytest.fixture
def write_log(tmp_path):
    def write_log(**tables):
        for name, table in {"edges": EDGES, **tables}.items():
            if table is not None:
                text = table if isinstance(table, str) else table.to_csv(index=False)
                (tmp_path / f"{name}.csv").write_text(text)
        return str(tmp_path)

    return write_log


def get_labels(data, key="label"):
    labels = zip(data.node_ids, data.graph.ndata[key].tolist(), strict=True)
    return {node: data.class_names[label] for node, label in labels if label >= 0}


@pytest.mark.parametrize(
    ("period", "nodes"),
    [
        *(("2026-01..2026-02", "bcd"), ("..2026", "ae"), ("2026-01-21..", "cde"), ("..", "abcde")),
        *(("20260111..2026-01-11T00:01", "bc"), ("2026-01-11T01:00+02:00..2026-01-12", "bc")),
    ],
)
def test_the_start_is_included_and_the_end_is_not(write_log, period, nodes):
    assert "".join(load(f"{write_log()}@{period}").node_ids) == nodes


DATE_FORMS = {
    **{
        form: DAYS.strftime(form)
        for form in (
            *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%Y%m%d", "%Y%m%d%H%M%S"),
            *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%b %d, %Y", "%m/%d/%Y %I:%M %p"),
        )
    },
    "zone": DAYS.tz_localize("UTC").tz_convert("America/New_York"),
    "timestamps": DAYS,
    "dates": DAYS.date,
    "categories": pd.Categorical(DAYS.strftime("%Y-%m-%d")),
    **{unit: DAYS.as_unit(unit).asi8 for unit in ("s", "ms", "ns")},
}


@pytest.mark.parametrize("form", DATE_FORMS)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_date_formats(write_log, tmp_path, form, suffix):
    expected = compute_graph_digest(load(write_log() + JANUARY))
    edges = EDGES.assign(day=DATE_FORMS[form])
    if suffix == "csv":
        write_log(edges=edges)
    else:
        (tmp_path / "edges.csv").unlink()
        edges.to_parquet(tmp_path / "edges.parquet", row_group_size=2)
    data = load(f"{tmp_path}{JANUARY}")
    assert list_id_pairs(data) == IN_JANUARY
    assert compute_graph_digest(data) == expected
    assert data.table_options.time_column == "day"
    with pytest.raises(InputError, match=r"has no edges.*from 2025-12-31 to 2026-02-01$"):
        load(f"{tmp_path}@2027..")


@pytest.mark.parametrize("index", [None, "day", "src"])
@pytest.mark.parametrize("order", ["day", "amount"])
def test_row_groups_in_any_order(tmp_path, index, order):
    edges = pd.read_csv(BANK / "edges.csv", parse_dates=["day"]).sort_values(order)
    edges = edges.set_axis(["src", "dst", "day", "amount"], axis=1)
    stored = edges.set_index(index) if index else edges
    stored.to_parquet(tmp_path / "edges.parquet", row_group_size=300)
    expected = sp.from_tables(None, edges.query("'2026-01' <= day < '2026-02'"), time_column="day")
    data = load(f"{tmp_path}{JANUARY}")
    assert list_id_pairs(data) == list_id_pairs(expected)
    pd.testing.assert_frame_equal(data.columns, expected.columns)


def test_numbers_as_times_and_as_bounds(write_log):
    steps = write_log(edges=pd.DataFrame({**ENDPOINTS, "tick": [1, 2, 2.5, 3, 4]}))
    data = load(f"{steps}@2..4", time_column="Tick")
    assert list_id_pairs(data) == IN_JANUARY
    assert list(data.columns) == [BUNCHING, AFTER_LAST, BEFORE_FIRST]
    assert not data.graph.edata
    with pytest.raises(InputError, match="holds plain numbers"):
        load(steps + JANUARY, time_column="tick")
    assert (
        list_id_pairs(
            load(write_log(edges=EDGES.assign(day=DATE_FORMS["s"])) + "@1767225600..2026-02")
        )
        == IN_JANUARY
    )


@pytest.mark.parametrize(
    ("tables", "period", "message"),
    [
        ({}, "@2026-02..2026-01", "must start before it ends.*from 2025-12-31 to 2026-02-01"),
        ({}, "@2026-01", "a period is START..END"),
        ({}, "@2026-13..", "'2026-13' is not a date"),
        ({}, "@202601..", "'202601' is not a date"),
        ({}, "/edges.csv@2026..", "a period is of a folder"),
        ({"edges": pd.DataFrame(ENDPOINTS)}, JANUARY, "no time column.*--time-column"),
        ({"edges": EDGES.assign(paid=DAYS)}, JANUARY, "'day' or 'paid' could be the time"),
        ({"edges": "a,b,day\nx,y,01/02/2026\n"}, JANUARY, "day or the month first"),
        ({"edges": "a,b,day\nx,y,13/01/2026\nx,y,01/14/2026\n"}, JANUARY, "has the month first"),
        ({"edges": EDGES.assign(amount=[1, 1, "x", 1, 1])}, JANUARY, "'amount', data row 3"),
        ({"labels": "id,label,day\nb,ok,2026-01-02\nc,ok,\n"}, JANUARY, "row 2: the label has no"),
        ({"labels": "id,label,day\nb,ok,3\n"}, JANUARY, "holds plain numbers, and the edges'"),
        ({"edges": "a,b,day\n"}, JANUARY, "has no edge with a time"),
        ({"labels": "id,audit\nb,true\n"}, "", "no column 'label'"),
        ({"labels": "id,label,audit\nb,ok,maybe\n"}, "", "'maybe' is not true or false"),
        ({"nodes": "id\na\nb\nc\nd\ne\nb\n"}, JANUARY, "row 6: the id 'b' repeats row 2"),
        ({"nodes": "id\nb\nc\nd\n", "labels": "id,label\nb,ok\nz,ok\n"}, JANUARY, "'z' is not a"),
    ],
)
def test_invalid_periods_raise(write_log, tables, period, message):
    with pytest.raises(InputError, match=message):
        load(write_log(**tables) + period)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_missing_times_are_noted(tmp_path, suffix):
    edges = EDGES.assign(day=DAYS.where(DAYS.year == 2026))
    getattr(edges, f"to_{suffix}")(tmp_path / f"edges.{suffix}", index=False)
    data = load(f"{tmp_path}@..2026-02")
    assert list_id_pairs(data) == IN_JANUARY
    assert sum("blank for 1 edges" in note for note in data.notes) == 1


def test_an_existing_path_with_an_at_sign_is_not_a_period(write_log, tmp_path):
    path = write_log()
    assert list_input_files(path + JANUARY) == [tmp_path / "edges.csv"]
    (directory := tmp_path / "log@2026..").mkdir()
    (tmp_path / "log").mkdir()
    (directory / "edges.csv").write_text("src,dst\nx,y\n")
    assert list_id_pairs(load(directory)) == [("x", "y")]


def test_labels_count_from_when_they_were_known(write_log):
    labels = (
        "id,label,checked\na,ok,2025-12-01\nb,ok,2025-11-01\nb,bad,2025-12-31\nc,ok,2025-12-01\n"
        "c,odd,2026-01-01\nc,bad,2026-01-31\nd,late,2026-02-01\n"
    )
    data = load(write_log(labels=labels) + JANUARY)
    assert get_labels(data) == {"c": "bad"}
    assert get_labels(data, EARLIER_LABEL_KEY) == {"b": "bad", "c": "ok"}
    assert data.class_names == ("bad", "odd", "ok")
    undated = load(write_log(labels="id,label\na,ok\nb,bad\n") + JANUARY)
    assert get_labels(undated) == {"b": "bad"}
    assert any("count in every period" in note for note in undated.notes)


def test_the_latest_label_of_several_tables_wins(write_log):
    path = write_log(
        labels_a="id,label,day\nb,bad,2026-01-20\nc,ok,2026-01-02\n",
        labels_b="id,label,day\nb,ok,2026-01-10\nc,bad,2026-01-03\n",
    )
    assert get_labels(load(path + JANUARY)) == {"b": "bad", "c": "bad"}


@pytest.mark.parametrize("period", ["", JANUARY])
def test_a_reviewed_queue_is_a_labels_table(write_log, period):
    queue = (
        "id,probability,reasons,neighbours,audit,verdict,day\n"
        'b,,,,,ok,2026-01-02\nb,0.9,"amount: 9,400",c; d,False,bad,2026-01-22\n'
        "c,0.1,,,yes,ok,2026-01-22\nd,0.8,,,1,,\n"
    )
    data = load(write_log(labels=queue, nodes="id\nd\nc\nb\na\ne\n") + period)
    assert get_labels(data) == {"b": "bad", "c": "ok"}
    for variant in (data, sort_by_id(data), perturb_edges(data, 0.5, 0)):
        flags = dict(zip(variant.node_ids, variant.graph.ndata[AUDIT_KEY].tolist(), strict=True))
        assert [flags[node] for node in "bcd"] == [0, 1, -1]
    assert data.graph.ndata[AUDIT_KEY].dtype == torch.int8
    assert not find_feature_keys(dict.fromkeys((AUDIT_KEY, EARLIER_LABEL_KEY), torch.zeros(3)))
    other = load(write_log(labels=queue.replace("yes", "no")) + period)
    assert compute_graph_digest(other) != compute_graph_digest(data)


def test_several_node_types(write_log):
    path = write_log(
        edges=None,
        edges_pays="user,merchant,day\nu1,m1,2025-12-01\nu2,m2,2026-01-13\nu3,m2,2026-01-14\n",
        edges_user_knows_user="src,dst,since\nu2,u3,2026-01-15\nu1,u2,2026-02-15\n",
        edges_user_met_user="src,dst\nu1,u3\n",
        nodes_user="id\nu1\nu2\nu3\n",
        nodes_merchant="id,opened\nm1,2020-01-01\nm2,2026-01-04\n",
        labels="id,label,day\nu1,ok,2025-12-02\nu3,bad,2026-01-20\n",
    )
    data = load(path + JANUARY, time_column="day")
    assert list(data.node_ids) == ["m2", "u2", "u3"]
    assert sorted(list_id_pairs(data)) == [("u2", "m2"), ("u2", "u3"), ("u3", "m2")]
    assert get_labels(data) == {"u3": "bad"}
    assert data.columns["merchant.days since opened"][0] == 10


def test_timing_against_pandas():
    data = load(f"{BANK}{JANUARY}")
    edges = pd.read_csv(BANK / "edges.csv", parse_dates=["day"]).query(
        "'2026-01' <= day < '2026-02'"
    )
    days = edges.melt("day", ["payer", "payee"]).assign(day=lambda rows: rows["day"].dt.day - 1)
    by_node = days.groupby("value")["day"]

    def compute_bunching(rows):
        if len(rows) < 3:
            return np.nan
        gaps, uniform = np.diff(sorted(rows)), 2 / len(rows)
        return (((gaps / gaps.sum()) ** 2).sum() - uniform) / (1 - uniform) if gaps.any() else 1

    opened = pd.read_csv(BANK / "nodes.csv", index_col="id", parse_dates=["opened"])["opened"]
    expected = {
        BEFORE_FIRST: by_node.min() / 30,
        AFTER_LAST: 1 - by_node.max() / 30,
        BUNCHING: by_node.agg(compute_bunching),
        BUSIEST_DAY: by_node.agg(lambda rows: rows.value_counts().max()),
        "days since opened": by_node.max() + (pd.Timestamp("2026-01") - opened).dt.days,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(data.columns[name], values[data.node_ids], atol=1e-12)


def test_no_feature_is_an_absolute_time(write_log):
    def load_columns(shift):
        days = DAYS + pd.Timedelta(days=shift)
        nodes = {"id": list("abcde"), "opened": days, "created": days.as_unit("s").asi8}
        path = write_log(edges=EDGES.assign(day=days, booked=days), nodes=pd.DataFrame(nodes))
        return load(f"{path}@..{days[-1].date()}", time_column="day").columns

    pd.testing.assert_frame_equal(load_columns(0), load_columns(1000))
    assert {"days since opened", "days since created"} < {*load_columns(0)}


def test_years_and_steps_of_nodes_become_ages(write_log):
    path = write_log(nodes="id,birth_year,visits_per_day\nb,2025,4e8\nc,2027,5\nd,,5e8\n")
    columns = load(path + JANUARY).columns
    np.testing.assert_array_equal(columns["days since birth_year"], [375, np.nan, np.nan])
    assert list(columns["visits_per_day"]) == [4e8, 5, 5e8]
    write_log(edges="src,dst,step\nb,c,5\nc,d,7\n", nodes="id,signup_step\nb,1\nc,1\nd,6\n")
    assert list(load(f"{path}@5..").columns["time since signup_step"]) == [4, 6, 1]


def write_altered_future(directory, suffix):
    """Write the example to `directory`, with everything after January changed."""
    edges, nodes, labels = (
        pd.read_csv(BANK / f"{name}.csv", dtype=str) for name in ("edges", "nodes", "labels")
    )
    later, is_new = edges["day"] >= "2026-02", nodes["opened"] >= "2026-02"
    edges.loc[later, ["payee", "amount"]] = "nobody", "much"
    edges.loc[edges.index[later][::2], "payer"] = None
    nodes.loc[is_new, ["channel", "verified", "opened"]] = "post", "perhaps", "soon"
    nodes = pd.concat([nodes, *[nodes[is_new]] * 5, pd.DataFrame({"id": [None], "country": "?"})])
    nodes["closed"] = "2026-02-01"
    revised = labels.assign(label="mule", day="2026-02-01", audit="yes")
    unknown = pd.DataFrame({"id": ["nobody", None], "label": "unknown", "day": "2026-03-01"})
    directory.mkdir()
    tables = {"edges": edges, "nodes": nodes, "labels": pd.concat([revised, labels, unknown])}
    for name, table in tables.items():
        getattr(table, f"to_{suffix}")(directory / f"{name}.{suffix}", index=False)
    return directory


def load_periods(directory):
    (source,), target = load_transfer([f"{directory}@..2026-01"], f"{directory}{JANUARY}")
    return source, target


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_future_changes_no_graph(tmp_path, suffix):
    changed = load_periods(write_altered_future(tmp_path / "bank", suffix))
    for expected, actual in zip(load_periods(BANK), changed, strict=True):
        assert compute_graph_digest(expected) == compute_graph_digest(actual)
        assert expected.class_names == actual.class_names == ("fraud", "ok")
        assert list(expected.node_ids) == list(actual.node_ids)
        pd.testing.assert_frame_equal(expected.columns, actual.columns)


def test_the_future_changes_no_prediction(tmp_path):
    def predict_target(directory):
        source, target = load_periods(directory)
        return sp.AutoTransfer().fit(source, target).predictions(target)

    changed = predict_target(write_altered_future(tmp_path / "bank", "csv"))
    pd.testing.assert_frame_equal(predict_target(BANK), changed, check_exact=True)


def test_periods_of_one_log_read_it_once(monkeypatch):
    read, paths = directory_reading.read_file, []
    monkeypatch.setattr(directory_reading, "read_file", lambda *a: paths.append(a[0]) or read(*a))
    _, target = load_periods(BANK)
    assert len(paths) == 3
    assert compute_graph_digest(target) == compute_graph_digest(
        load(target.name, **asdict(target.table_options))
    )


def test_a_grid_identifies_a_period_by_content(tmp_path):
    def get_identity(directory, target):
        names = (f"{directory}{target}",), (f"{directory}@..2026-01",)
        return Loader(True).compute_identities(Cell(*names, tables={"time_column": "day"}))[0]

    changed = write_altered_future(tmp_path / "bank", "csv")
    january = get_identity(BANK, JANUARY)
    assert january == get_identity(changed, JANUARY) != get_identity(BANK, "@2026-01..")


def run_cli(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(arguments))
    return stop.value.code


def test_a_saved_model_reads_periods_and_whole_logs(tmp_path, capsys):
    bank, model, output = (str(tmp_path / name) for name in ("bank", "m.safetensors", "out.csv"))
    shutil.copytree(BANK, bank)
    edges = pd.read_csv(f"{bank}/edges.csv")
    edges.assign(booked=edges["day"]).to_csv(f"{bank}/edges.csv", index=False)
    job = f"--source {bank}@..2026-01 --target {bank}{JANUARY} --method sp --epochs 2 --no-verdict"
    assert not run_cli("transfer", *job.split(), "--time-column", "day", "--save", model)
    for graph, rows in ((f"{bank}@2026-02..", 753), (bank, 1750)):
        assert not run_cli("predict", model, graph, "--output", output)
        assert len(pd.read_csv(output)) == rows
    assert run_cli("predict", model, bank + JANUARY, "--output", f"{bank}/labels.csv")
    assert "it is also an input" in capsys.readouterr().err
    with pytest.raises(InputError, match="lacks the timing of its edges"):
        sp.load_model(model).predict(load(bank))
    edges.drop(columns="day").to_csv(f"{bank}/edges.csv", index=False)
    assert run_cli("predict", model, bank, "--output", output)
    assert "the model reads the edges' times" in capsys.readouterr().err
