"""Each peer's own virtual environment under .tools/. `python -m benchmarks.peers NAME...` installs them."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
TOOLS = ROOT / ".tools"

PINS = {
    "dask": ["dask==2026.11.0"],
    "dbos": ["dbos==3.9.0", "sqlalchemy==2.1.10", "psycopg[binary]==3.3.11"],
    "dbos_agents": ["dbos==3.9.0", "sqlalchemy==2.1.10", "pydantic-ai-slim==2.82.0"],
    "hamilton": ["apache-hamilton==1.90.0"],
    "langgraph": ["langgraph==1.3.6", "langgraph-checkpoint==4.4.2", "langgraph-checkpoint-sqlite==3.1.2"],
    "matplotlib": ["matplotlib==3.11.2"],  # no peer: it draws the chart
    "prefect": ["prefect==3.9.8"],
    "sw4rm": ["sw4rm-sdk==0.6.0"],
}


def _home(name: str) -> Path:
    return TOOLS / "peers" / name


def _stamp(name: str) -> str:
    return "\n".join([sys.version, *PINS[name]])


def installed_python(name: str) -> Path | None:
    stamp = _home(name) / "stamp"
    return _home(name) / "bin" / "python" if stamp.exists() and stamp.read_text() == _stamp(name) else None


def python_of(name: str) -> Path:
    """The peer's interpreter, which is the same Python as this one. Installs the peer if need be."""
    python = _home(name) / "bin" / "python"
    if installed_python(name) is None:
        print(f"Installing {' '.join(PINS[name])}", file=sys.stderr)
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, _home(name)], check=True)
        subprocess.run([*uv, "pip", "install", "--python", python, *PINS[name]], check=True)
        (_home(name) / "stamp").write_text(_stamp(name))
    return python


if __name__ == "__main__":
    for peer in sys.argv[1:]:
        python_of(peer)
