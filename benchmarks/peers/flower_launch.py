"""Pack a script's `server` and `client` as a Flower App and run it with `flwr run`.

Imported by flower_w*.py. Everything listens on 127.0.0.1, without TLS; the
SuperLink keeps its state in memory. measure.py ends the processes.
"""

import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

PYPROJECT = """[project]
name = "bench"
version = "1.0.0"
dependencies = []
[tool.flwr.app]
publisher = "bench"
[tool.flwr.app.components]
serverapp = "app:server"
clientapp = "app:client"
[tool.flwr.app.config]
variant = "{variant}"
"""


def launch(script, nodes, variant="", sim_cpus=None):
    """Simulate with `sim_cpus` per client if given, else start one SuperNode per client."""
    app, home = Path.home() / "bench", Path(os.environ["FLWR_HOME"])
    app.mkdir()
    home.mkdir(exist_ok=True)
    shutil.copy(script, app / "app.py")
    (app / "pyproject.toml").write_text(PYPROJECT.format(variant=variant))
    (home / "config.toml").write_text(
        '[superlink]\ndefault = "bench"\n[superlink.bench]\naddress = "127.0.0.1:8000"\ninsecure = true\n'
    )
    local = ["--insecure", "--host", "127.0.0.1", "--port"]
    link = subprocess.Popen(["flower-superlink", *local, "8000"] + ["--simulation"] * bool(sim_cpus))
    while link.poll() is None:
        with socket.socket() as s:
            if s.connect_ex(("127.0.0.1", 8000)) == 0:
                break
        time.sleep(0.1)
    run = ["flwr", "run", str(app), "bench", "--stream"]
    if sim_cpus:
        run += ["--federation-config", f"num-supernodes={nodes} client-resources-num-cpus={sim_cpus}"]
    else:
        for i in range(nodes):
            subprocess.Popen(
                ["flower-supernode", *local, str(9100 + i), "--superlink", "127.0.0.1:8000"],
                env={**os.environ, "FLWR_HOME": f"{home}-{i}"},
            )
    subprocess.run(run, check=True)
