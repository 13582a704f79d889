"""Imports go one way, and the stubs tell the truth."""

import ast
import inspect
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import linmod

LAYERS = ["_design", "_solvers", "_estimators"]


def test_no_module_imports_a_higher_layer():
    root = Path(linmod.__file__).parent
    for path in root.glob("_*/*.py"):
        # The core predicts through the design's passes.
        highest = LAYERS.index(path.parent.name) if path.parent.name in LAYERS else 0
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.ImportFrom) and (package := f"{node.module}.".split(".")[1]) in LAYERS:
                assert LAYERS.index(package) <= highest, f"{path.name} imports {node.module}"


def declared(body):
    """The arguments of each function in a stub, and the same for each class."""
    return {
        node.name: declared(node.body) if isinstance(node, ast.ClassDef) else [arg.arg for arg in node.args.args]
        for node in body
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
    }


def test_stubs_declare_what_the_extensions_hold():
    root = Path(linmod.__file__).parent
    for source in root.glob("*.pyx"):
        name = f"linmod.{source.stem}"
        module = import_module(name if find_spec(name) else f"{name}_baseline")
        stub = declared(ast.parse(source.with_suffix(".pyi").read_text("utf-8")).body)
        own = {k: v for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__ and k[0] != "_"}
        assert set(stub) == set(own), name
        for key, value in own.items():
            members = [(getattr(value, k), v) for k, v in stub[key].items()] if isinstance(value, type) else []
            for function, arguments in members or [(value, stub[key])]:
                if hasattr(function, "__code__"):
                    assert list(inspect.signature(function).parameters) == arguments, f"{name}.{key}"


def test_the_package_stub_lists_the_public_names():
    imports = ast.parse(Path(linmod.__file__).with_suffix(".pyi").read_text("utf-8")).body
    names = {alias.asname for node in imports if isinstance(node, ast.ImportFrom) for alias in node.names}
    assert names == {*linmod.__all__, "plot"}
