"""Describes the installed linmod to mkdocstrings.

Its names load lazily, and its estimators' signatures and docstrings are made at import, so the source does not show
them. Each class gets its inherited methods as its own, because its bases are private.
"""

import inspect
import sys
from pathlib import Path

import griffe
import numpy as np

# In a clone, the folder linmod/ has no compiled kernels, and must not hide the installed package.
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent.parent]

import linmod.plot  # noqa: E402


def function(name, value, doc):
    parameters = griffe.Parameters()
    for parameter in inspect.signature(value).parameters.values():
        default = parameter.default.item() if isinstance(parameter.default, np.generic) else parameter.default
        shown = None if default is parameter.empty else repr(default)
        kind = griffe.ParameterKind[parameter.kind.name.lower()]
        parameters.add(griffe.Parameter(parameter.name, kind=kind, default=shown))
    return griffe.Function(name, parameters=parameters, docstring=doc)


def docstring(value):
    text = inspect.getdoc(value)
    return griffe.Docstring(text, parser="numpy") if text else None


def describe(name, value):
    if not inspect.isclass(value):
        return function(name, value, docstring(value))
    described = griffe.Class(name, docstring=docstring(value))
    if issubclass(value, Exception):
        return described
    if hasattr(value, "fit"):
        described.set_member("__init__", function("__init__", value.__init__, None))
    for member in sorted(dir(value), key=lambda member: (member.startswith(("get_", "set_")), member)):
        method = getattr(value, member, None)
        if member.startswith("_") or member.endswith("_request") or hasattr(tuple, member):
            continue
        if isinstance(method, property):  # such as a predict_proba that only some losses have
            described.set_member(member, griffe.Attribute(member, docstring=docstring(method)))
        elif callable(method):
            described.set_member(member, function(member, method, docstring(method)))
    return described


class Installed(griffe.Extension):
    def on_package(self, *, pkg, **_):
        for page, module in ((pkg, linmod), (pkg["plot"], linmod.plot)):
            for name in module.__all__:
                page.members.pop(name, None)
                page.set_member(name, describe(name, getattr(module, name)))
