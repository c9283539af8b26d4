"""Running a peer's side of a workload, in an environment of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

PEERS = Path(os.environ.get("PEERS") or Path.home() / ".cache" / "hanse-peers")
# peers/run.sh turns off what these versions send home. Read their defaults again before changing one.
REQUIREMENTS = {
    "pfl": ["torch==2.13.0", "psutil", "pfl==0.6.0"],
    "flwr": ["torch==2.13.0", "psutil", "flwr[simulation]==1.42.0", "ray==2.55.1"],
}


def run_peer(environment, script, *arguments):
    """What peers/measure.py measures. It needs root, for a network namespace with nothing but loopback."""
    folder = PEERS / environment
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", *REQUIREMENTS[environment]], check=True)
        (folder / "ready").touch()
    command = ["bash", Path(__file__).parent / "peers" / "run.sh", environment, script, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | {"PEERS": str(PEERS)}, capture_output=True, text=True)
    results = [line.removeprefix("RESULT ") for line in done.stdout.splitlines() if line.startswith("RESULT ")]
    if not results or not json.loads(results[0])["steady_s"]:
        raise RuntimeError(f"{script} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return json.loads(results[0])
