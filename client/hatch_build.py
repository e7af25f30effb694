"""Builds `quadcal_client` from the source files of `quadcal.Client`, so that the repository holds no copy."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = "quadcal_client"
SHARED = ("client/**/*.py", "answers.py", "bare_scores.py", "errors.py", "py.typed")


class SharedSource(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        # An sdist has the shared files inside its package. In a checkout, they are in the main one.
        source = root / PACKAGE if (root / "PKG-INFO").exists() else root.parent / "app" / "quadcal"
        files = {root / PACKAGE / "__init__.py": "__init__.py"}
        for pattern in SHARED:
            if not (found := sorted(source.glob(pattern))):
                raise FileNotFoundError(
                    f"{source} has no {pattern}. Build from a whole checkout, or the sdist."
                )
            files |= {path: path.relative_to(source).as_posix() for path in found}
        build_data["force_include"] |= {str(path): f"{PACKAGE}/{name}" for path, name in files.items()}
