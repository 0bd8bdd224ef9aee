"""The versions that a run records. They are no part of its identity."""

import json
import platform
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

PACKAGES = ("lae", "torch", "numpy", "mlflow", "hydra-core")


def versions() -> dict[str, str]:
    """Of Python and the main packages, with the git commits of lae and of the working folder."""
    known = {"python": platform.python_version()} | {name: metadata.version(name) for name in PACKAGES}
    checkout = Path(__file__).parents[2]
    if (checkout / ".git").exists():
        known["git"] = _commit(checkout)
    else:
        installed_from = json.loads(metadata.distribution("lae").read_text("direct_url.json") or "{}")
        known["git"] = installed_from.get("vcs_info", {}).get("commit_id")
    if Path.cwd() != checkout:
        known["git-of-folder"] = _commit(Path.cwd())
    return {name: version for name, version in known.items() if version}


def _commit(folder: Path) -> str:
    if not shutil.which("git"):
        return ""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout.strip()
