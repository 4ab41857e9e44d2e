"""Selection of a plug-in's class, and validation of its signatures before any stage runs."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from sre.config.schema import External, Fusion
from sre.config.search_path import PLUGIN_BASES, ConfigSearchPath
from sre.config.trees import Tree
from sre.data.corpus import Corpus
from sre.engine.plugins import list_defined_classes, resolve_reference
from sre.errors import InputError
from sre.utils.logging import log


def load_plugin_class(group: str, reference: object, prefix: str) -> Any:
    """Return the class that `reference`, the value of `prefix`.class, names in `group`.

    A reference of the form `file.py` names the one plug-in class that the file defines.
    """
    key = f"{prefix}.class"
    bases = tuple(resolve_reference(base, key) for base in PLUGIN_BASES[group])
    expected = " or ".join(f"{base.__module__}.{base.__name__}" for base in bases)
    cls = resolve_reference(str(reference), key)
    if inspect.ismodule(cls):
        classes = [item for item in list_defined_classes(cls) if issubclass(item, bases)]
        classes = [item for item in classes if sum(item in c.__mro__ for c in classes) == 1]
        if len(classes) != 1:
            names = ", ".join(item.__name__ for item in classes)
            remedy = f" It defines {names}: set {key}={reference}:NAME." if classes else ""
            raise InputError(f"{reference} must define one subclass of {expected}.{remedy}")
        [cls] = classes
    if group == "system" and cls in (Fusion, External):
        return cls
    if not (isinstance(cls, type) and issubclass(cls, bases)):
        raise InputError(f"{key} must name a subclass of {expected}.")
    for component in (cls, *getattr(cls, "trainers", ())):
        check_signatures(component)
    return cls


def require_corpus_result(prepare: Callable[..., Any]) -> Callable[..., Corpus]:
    """Return `prepare` with a check of its return type."""

    @wraps(prepare)
    def call_prepare(**arguments: Any) -> Corpus:
        if not isinstance(corpus := prepare(**arguments), Corpus):
            raise InputError(
                f"{inspect.getfile(prepare)}: {prepare.__name__} returned a "
                f"{type(corpus).__name__}. Expected: sre.Corpus(recordings, enrolments, trials)."
            )
        return corpus

    return call_prepare


def warn_of_shadowed_systems(definitions: Tree, search_path: ConfigSearchPath) -> None:
    """Warn if a built-in system among `definitions` has the name of a plug-in file."""
    for name, path in search_path.list_plugins("system").items():
        if str(definitions.get(name, {}).get("class")).startswith("sre."):
            log.warning(f"{path} is not used, as a YAML file defines {name}. Rename the plug-in.")


def is_plugin(definition: object) -> bool:
    """Return whether a class or function is defined outside this package."""
    return not definition.__module__.startswith("sre.")


def check_signatures(cls: type) -> None:
    """Raise InputError if a plug-in lacks a method, or cannot be called as its base class is."""
    if not is_plugin(cls):
        return
    interface = {
        name: method
        for base in reversed(cls.__mro__)
        if not is_plugin(base)
        for name, method in vars(base).items()
        if inspect.isfunction(method) and not name.startswith("_")
    }
    for name, expected in interface.items():
        actual = inspect.getattr_static(cls, name)
        if name in getattr(cls, "__abstractmethods__", ()):
            cause = f"does not define {name}"
        elif actual is not expected and not _accepts_arguments(actual, expected):
            cause = f"defines {_format_signature(name, actual)}"
        else:
            continue
        summary = (inspect.getdoc(expected) or "").partition("\n")[0]
        raise InputError(
            f"{inspect.getfile(cls)}: {cls.__name__} {cause}. "
            f"Expected: def {_format_signature(name, expected)}. {summary}".strip()
        )


def _accepts_arguments(actual: object, expected: Callable[..., Any]) -> bool:
    """Return whether `actual` accepts the required arguments of `expected` by position."""
    if not inspect.isfunction(actual):
        return True
    required = [p for p in inspect.signature(expected).parameters.values() if p.default is p.empty]
    try:
        with suppress(NameError):  # an annotation that is imported only for type checking
            inspect.signature(actual).bind(*required)
    except TypeError:
        return False
    return True


def _format_signature(name: str, function: Callable[..., Any]) -> str:
    return f"{name}({', '.join(inspect.signature(function).parameters)})"
