"""Make PyTorch Geometric 2.8 importable on torch 2.16, which has no `torch.jit.script`.

PyG calls that function on two dataclasses at import time. An import hook supplies it for those two
modules only, so that a user's own `import torch_geometric` works too, and torch is left unchanged.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_SCRIPTED_MODULES = (
    "torch_geometric.nn.pool.connect.base",
    "torch_geometric.nn.pool.select.base",
)


class _IdentityScriptLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        from unittest import mock

        with mock.patch("torch.jit.script", lambda definition: definition, create=True):
            super().exec_module(module)


class _ScriptedModuleFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _SCRIPTED_MODULES or hasattr(sys.modules["torch"].jit, "script"):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = _IdentityScriptLoader(name, spec.origin)
        return spec


def install_pyg_import_hook() -> None:
    """Register the hook. This imports neither torch nor PyG."""
    sys.meta_path.insert(0, _ScriptedModuleFinder())
