import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "subpool_dgl"
LAYERS = """cli grid evaluation diagnostics baselines estimators serialization review explain
safeguards ensemble training features nn sampling sparse ops data"""
FILES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts): ast.parse(file.read_bytes())
    for file in PACKAGE.rglob("*.py")
}

MUTATING_METHODS = {"add", "append", "clear", "extend", "pop", "popitem", "setdefault", "update"}
MEMOIZING_DECORATORS = {"cache", "lru_cache"}
# Modules with state that outlives a call. Add one only if no stale value can change a result.
STATEFUL_MODULES = {
    "data.datasets.cache",
    "ensemble.stacking",
    "grid.workers",
    "memory",
    "nn.constants",
    "ops.cpu.dropout",
    "ops.cuda.launch",
    "ops.cuda.segments",
    "ops.dispatch",
    "training.code_digest",
    "training.cuda_graph",
}


def iterate_imports(module):
    for node in ast.walk(FILES[module]):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            for name in node.names:
                options = f"{base}.{name.name}", base, f"{base}.__init__"
                yield next(option for option in options if option in FILES)


def find_module_state(tree):
    """Return the module-level names that a function mutates, and the memoized functions."""
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)]
    assignments = [node for node in tree.body if isinstance(node, ast.Assign | ast.AnnAssign)]
    module_names = set().union(*map(find_bound_names, assignments))
    names = set()
    for function in functions:
        visible_names = module_names - find_bound_names(function)
        for node in ast.walk(function):
            match node:
                case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store() | ast.Del()):
                    names |= {name} & visible_names
                case ast.Attribute(value=ast.Name(id=name), attr=attribute, ctx=context):
                    if attribute in MUTATING_METHODS or isinstance(context, ast.Store):
                        names |= {name} & visible_names
        for decorator in function.decorator_list if function in tree.body else ():
            if ast.unparse(decorator).partition("(")[0].split(".")[-1] in MEMOIZING_DECORATORS:
                names.add(function.name)
    return names


def find_bound_names(tree):
    nodes = list(ast.walk(tree))
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return stored | {node.arg for node in nodes if isinstance(node, ast.arg)}


# The package's own __init__ only names its exports.
IMPORTS = {module: set(iterate_imports(module)) for module in FILES}
IMPORTS["subpool_dgl.__init__"] = set()


def test_directory_imports_only_from_lower_layers():
    order = LAYERS.split()

    def get_layer(module):
        directory = module.split(".")[1]
        return order.index(directory) if directory in order else len(order)

    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} <= set(order)
    assert "subpool_dgl.baselines.__init__" in IMPORTS["subpool_dgl.evaluation.methods"]
    upwards = {(a, b) for a in IMPORTS for b in IMPORTS[a] if get_layer(a) > get_layer(b)}
    assert upwards == {("subpool_dgl.__main__", "subpool_dgl.cli.__init__")}


def test_imports_have_no_cycle():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(FILES)


def test_no_module_uses_context_variables_or_global_statements():
    nodes = [node for tree in FILES.values() for node in ast.walk(tree)]
    assert not any(isinstance(node, ast.Global) for node in nodes)
    assert "contextvars" not in {getattr(node, "module", None) for node in nodes}


def test_only_listed_modules_have_mutable_state():
    states = {name.partition(".")[2]: find_module_state(tree) for name, tree in FILES.items()}
    assert {name: s for name, s in states.items() if s and name not in STATEFUL_MODULES} == {}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("table = {}\ndef f(key): table[key] = 1", {"table"}),
        ("a, b = {}, []\ndef f(key): b.append(a[key])", {"b"}),
        ("state = State()\ndef f(): state.count += 1", {"state"}),
        ("@functools.lru_cache(4)\ndef f(key): pass", {"f"}),
        ("table = {}\ndef f(table): table.clear()", set()),
    ],
)
def test_module_state_is_detected(source, expected):
    assert find_module_state(ast.parse(source)) == expected
