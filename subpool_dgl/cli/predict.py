"""`subpool predict` and `subpool embed`"""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..data.table_options import TableOptions
from ..settings import Settings, get_setting_names
from . import options
from .display import print_graph_summary
from .outputs import check_outputs, write_nodes, write_predictions
from .startup import load_libraries
lazy from ..data.graph_data import GraphData
lazy from ..data.loading import load
lazy from ..estimators.estimator import Estimator
lazy from ..evaluation.loading import load_model
lazy from ..review.tables import build_node_table


def add_reading_flags[Command: Callable[..., None]](command: Command) -> Command:
    tables = options.add_setting_flags(TableOptions, lambda _, declared: declared.per_graph)
    running = options.add_setting_flags(
        Settings, lambda name, _: name in ("batch_size", "device", "accept_drift")
    )
    return running(tables(command))


@add_reading_flags
def predict(
    model: options.ModelFile,
    graph: options.Graph,
    output: options.Output,
    rank_by: options.RankBy = None,
    **flags: Any,
) -> None:
    """Write each node's predicted class and probabilities. Tables are read as in training."""
    loaded, data = open_model_and_graph(model, graph, output, flags)
    write_predictions(loaded.predictions(data), output, rank_by)


@add_reading_flags
def embed(
    model: options.ModelFile, graph: options.Graph, output: options.Output, **flags: Any
) -> None:
    """Write each node's pooled embedding."""
    loaded, data = open_model_and_graph(model, graph, output, flags)
    columns = {f"embedding_{i}": values for i, values in enumerate(loaded.embed(data).numpy().T)}
    write_nodes(build_node_table(data, columns), output)


def open_model(path: Path, settings: Mapping[str, Any]) -> Estimator:
    """With those of the settings that say how it runs."""
    checked, names = Settings(**settings), settings.keys() & get_setting_names("running")
    return load_model(path).set_params(**{name: getattr(checked, name) for name in names})


def load_for_model(
    model: Estimator, graph: str, flags: Mapping[str, Any], trains: bool = True
) -> GraphData:
    """Read a graph with the model's table options, and the given flags over those."""
    schema = model.ensemble.schema
    encoding = schema.features.encoding
    columns = (encoding.column_names, encoding.text_columns) if encoding else ((), ())
    settings = asdict((schema.table_options or TableOptions()).restrict_to_features(*columns))
    if not trains and "split" not in columns[0]:
        settings["ignore_columns"] += ("split",)
    for name, value in options.select_given_flags(flags, TableOptions).items():
        settings[name] = (
            (*settings[name], *value) if name in ("unlabelled", "keep_classes") else value
        )
    return load(graph, **settings)


def open_model_and_graph(
    path: Path, graph: str, output: Path | None, flags: Mapping[str, Any]
) -> tuple[Estimator, GraphData]:
    load_libraries()
    check_outputs([output], [path, graph])
    model = open_model(path, options.select_given_flags(flags, Settings))
    data = load_for_model(model, graph, flags, trains=False)
    print_graph_summary("graph", data)
    return model, data
