"""Which node types exist: the built-in catalogue, installed packages' nodes and the user's own classes."""

from __future__ import annotations

import importlib
import inspect
import logging
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from dagy.forks import ForkSafeLock
from dagy.nodes.exceptions import RegistryError
from dagy.nodes.metadata import NodeCategory

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

    from dagy.nodes.base import FlowNode

Node = TypeVar("Node", bound="type[FlowNode]")

_BUILTIN = "dagy.nodes.builtin"
_AGENT = "dagy.integrations.agent_node"
_FLOWGRAM = "dagy.flowgram.nodes"
_USUAL_FAMILIES = ("code", "storage", "transforms")  # which load far sooner than the whole catalogue
_CONTROL_TYPES = frozenset({"approval", "branch", "loop", "merge", "python_function", "subflow", "wait"})
_log = logging.getLogger("dagy")


class NodeRegistry:
    def __init__(self) -> None:
        self._classes: dict[str, type[FlowNode]] = {}
        self._discovered = False
        self._discovering = ForkSafeLock()
        self.replacements = 0  # a plan made before one of these may hold the old class
        self.broken: dict[str, str] = {}
        """Why each unusable class or module, by its dotted name, was left out."""

    def register(self, cls: Node) -> Node:
        """Add a class. It replaces an earlier one of its type, as when a notebook cell runs again."""
        node_type = _type_of(cls)
        if node_type in _CONTROL_TYPES and not _is_builtin(cls):
            raise RegistryError(f"'{node_type}' is a type of the engine's own. Give {_name(cls)} another.")
        self.broken.pop(_name(cls), None)
        current = self._classes.get(node_type)
        # The catalogue loads late, and must not undo what the user has defined by then.
        if current is None or _is_builtin(current) or not _is_builtin(cls):
            self._classes[node_type] = cls
            self.replacements += current not in (None, cls)
        return cls

    def notice(self, cls: type[FlowNode]) -> None:
        """Register a new subclass unless it is only a base, or a variant of its parent's type."""
        if getattr(cls.metadata, "__isabstractmethod__", False):
            return
        try:
            parent = self._classes.get(_type_of(cls))
            inherits = "metadata" not in vars(cls) and parent is not None and issubclass(cls, parent)
            if not inherits or inspect.isabstract(parent):
                self.register(cls)
        except RegistryError as error:
            # A base may work its metadata out from what only its subclasses have.
            if not inspect.isabstract(cls):
                self._report(_name(cls), error)

    def get(self, node_type: str) -> type[FlowNode] | None:
        if node_type not in self._classes:  # These load quickly, unlike the whole catalogue.
            importlib.import_module(_FLOWGRAM if node_type.startswith("flowgram.") else f"{_BUILTIN}.control")
        if node_type.startswith("state_"):
            importlib.import_module(f"{_BUILTIN}.state")
        if node_type not in self._classes:
            self._discover(node_type)
        return self._classes.get(node_type)

    def create_instance(
        self, node_type: str, config: Mapping[str, Any] | None = None, instance_id: str | None = None
    ) -> FlowNode:
        cls = self.get(node_type)
        if cls is None:
            from difflib import get_close_matches

            hint = "".join(f"Did you mean '{n}'? " for n in get_close_matches(node_type, self._classes, 1))
            raise RegistryError(f"There is no node type '{node_type}'. {hint}`dagy nodes` lists the types.")
        return cls(config, instance_id)

    def list_all(self) -> list[dict[str, Any]]:
        self._discover()
        definitions = []
        for _, cls in sorted(self._classes.items()):
            try:
                definitions.append(definition(cls))
            except Exception as error:
                self._report(_name(cls), error)
        return definitions

    def list_by_category(self, category: NodeCategory | str) -> list[dict[str, Any]]:
        return [entry for entry in self.list_all() if entry["category"] == category]

    def search(self, query: str) -> list[dict[str, Any]]:
        return [entry for entry in self.list_all() if matches(entry, query)]

    def sync_from_subclasses(self) -> int:
        """Register every FlowNode subclass whose type is missing, and count them."""
        from dagy.nodes.base import FlowNode

        count = len(self._classes)
        found = FlowNode.__subclasses__()
        for cls in found:
            found.extend(cls.__subclasses__())
        found.reverse()  # the newest first, since a class that was redefined may linger
        for cls in sorted(found, key=lambda cls: "metadata" not in vars(cls)):
            with suppress(RegistryError):  # reported when it was defined
                if _type_of(cls) not in self._classes:
                    self.register(cls)
        return len(self._classes) - count

    def discover_package(self, name: str) -> int:
        """Import a package's modules, and count the node types that they define."""
        for module in _modules_under(name):
            try:
                importlib.import_module(module)
            except (Exception, SystemExit) as error:
                self._report(module, error)
        return sum(f"{cls.__module__}.".startswith(f"{name}.") for cls in list(self._classes.values()))

    def discover_builtin(self) -> int:
        return self.discover_package(_BUILTIN)

    def _discover(self, wanted: str | None = None) -> None:
        """Load all node types, or perhaps only the family of the one that is `wanted`."""
        with self._discovering:
            if self._discovered:
                return
            own = dict(self._classes)
            if wanted is None or not self._is_in_usual_families(wanted):
                self._discover_all()
            # What the program has defined for itself wins over an installed package.
            self._classes.update({name: cls for name, cls in own.items() if not _is_builtin(cls)})

    def _is_in_usual_families(self, node_type: str) -> bool:
        for family in () if self._installed else _USUAL_FAMILIES:  # a package may replace a built-in type
            self.discover_package(f"{_BUILTIN}.{family}")
            if node_type in self._classes:
                return True
        return False

    @cached_property
    def _installed(self) -> EntryPoints:
        from importlib.metadata import entry_points

        return entry_points(group="dagy.nodes")

    def _discover_all(self) -> None:
        self._discovered = True
        self.discover_builtin()
        self.discover_package(_FLOWGRAM)
        self.discover_package(_AGENT)
        for entry in self._installed:
            try:
                entry.load()
                if not entry.attr:
                    self.discover_package(entry.module)
            except (Exception, SystemExit) as error:
                self._report(entry.value, error)

    def _report(self, name: str, error: BaseException) -> None:
        reason = f"{type(error).__name__}: {error}"
        if self.broken.get(name) != reason:
            self.broken[name] = reason
            _log.warning("Node %s is left out: %s", name, reason)


def _type_of(cls: type[FlowNode]) -> str:
    try:
        return cls.metadata().node_type
    except Exception as error:
        raise RegistryError(
            f"{_name(cls)}.metadata() must be a class method that returns a NodeMetadata: {error}"
        ) from error


def check_complete(cls: type[FlowNode]) -> None:
    if cls.__abstractmethods__:
        raise RegistryError(f"{_name(cls)} must define {' and '.join(sorted(cls.__abstractmethods__))}")


def definition(cls: type[FlowNode]) -> dict[str, Any]:
    """A node class as JSON data."""
    check_complete(cls)
    return cls.metadata().to_dict() | {
        "connectors": [port.to_dict() for port in cls.connectors_for({})],
        "config_schema": [field.to_dict() for field in cls.config_schema()],
        "open_inputs": cls.open_inputs,
        "import_path": f"{cls.__module__}:{cls.__qualname__}",
        "builtin": _is_builtin(cls),
    }


def matches(entry: Mapping[str, Any], query: str) -> bool:
    """Whether a definition's type, label, description or tags hold every word of the query."""
    text = " ".join([entry["node_type"], entry["label"], entry["description"], *entry["tags"]]).casefold()
    return all(word in text for word in query.casefold().split())


def _modules_under(package: str) -> Iterator[str]:
    for module in pkgutil.iter_modules(getattr(importlib.import_module(package), "__path__", ())):
        if not module.name.startswith("_"):
            name = f"{package}.{module.name}"
            yield name
            # The caller has tried to import it by now, and has reported a failure.
            if module.ispkg and name in sys.modules:
                yield from _modules_under(name)


def _is_builtin(cls: type) -> bool:
    return cls.__module__.startswith((f"{_BUILTIN}.", f"{_FLOWGRAM}.", f"{_AGENT}."))


def _name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


node_registry = NodeRegistry()
