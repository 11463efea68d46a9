"""Loads one of Ricci's modules as soon as another package is loaded, without loading that package."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, cast


class _Finder:
    """Lets the other finders find the package, and then wraps its loader."""

    def __init__(self, package: str, follower: str) -> None:
        self._package, self._follower = package, follower
        self._searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._package or self._searching:
            return None
        from importlib.util import find_spec  # only now, to keep `import ricci` quick

        self._searching = True
        try:
            spec = find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = cast(Any, _Loader(spec.loader, self._follower))
        return spec


class _Loader:
    """Its base is not `importlib.abc.Loader`, whose module takes longer to import than Ricci does."""

    def __init__(self, loader: Any, follower: str) -> None:
        self._loader, self._follower = loader, follower

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        importlib.import_module(self._follower)


def load_after(package: str, follower: str) -> None:
    if sys.modules.get(package) is not None:
        importlib.import_module(follower)
    else:
        sys.meta_path.insert(0, _Finder(package, follower))
