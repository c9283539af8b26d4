"""A federation of real processes on loopback, for tests and benchmarks."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import hanse
from hanse.network.identity.invitation import file_name
from tests.support import FEATURES, by_site, cohort, weights_file

COORDINATOR = "coordinator"


def write_study(folder, tables="", table=None):
    """Four sites' files and their study. `tables` is more TOML."""
    folder.mkdir(parents=True, exist_ok=True)
    sites = by_site((cohort(400) if table is None else table)[[*FEATURES, "stage", "sick", "site", "fold"]])
    for name, own in sites.items():
        own.to_csv(folder / f"{name}.csv", index=False)
    listed = "".join(f'{name} = "{name}.csv"\n' for name in sites)
    (folder / "study.toml").write_text(f'[data]\ntarget = "sick"\nsplit = "fold"\n[sites]\n{listed}{tables}')
    return folder / "study.toml"


def wait_until(condition, seconds=60, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return outcome


class Federation:
    """Each party has a folder and a log under `folder`. Leaving the block ends every process that it started."""

    def __init__(self, study_file, folder=None, changes=()):
        self.study_file, self.changes = Path(study_file), list(changes)
        self.study = hanse.Study.load(study_file, self.changes)
        self.sites = list(self.study.sources)
        self.folder = Path(folder or self.study_file.parent / "run")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.processes, self._commands = {}, {}

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        for name in self.processes:
            self.kill(name)
            if kind is not None:
                print(f"--- {name}\n{self.output(name)[-1500:]}")

    def start(self, name, arguments, prefix=(), **environment):
        self._commands[name] = arguments, prefix, environment
        inherited = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                [*prefix, sys.executable, "-m", "hanse", *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=inherited | {"HANSE_HOME": str(self.folder / "home")} | environment,
            )

    def serve(self, *options, listen="127.0.0.1:0", **how):
        """Returns once the invitations are written."""
        before = self.output(COORDINATOR).count("Live page")
        changes = [word for change in self.changes for word in ("--set", change)]
        arguments = ["serve", self.study_file, "--out", self.folder / COORDINATOR, "--listen", listen]
        self.start(COORDINATOR, [*arguments, *changes, *options], **how)
        wait_until(lambda: self.output(COORDINATOR).count("Live page") > before or not self.is_running(COORDINATOR))

    def join(self, site, *options, name=None, **how):
        name, data = name or site, self.study.sources[site].file
        arguments = ["join", self.invitation(site), "--data", data, "--out", self.folder / name]
        self.start(name, [*arguments, "--approve", self.study.fingerprint, *options], **how)

    def join_all(self, *options, **how):
        for site in self.sites:
            self.join(site, *options, **how)

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()

    def restart(self, name):
        """kill -9, and the same command."""
        self.kill(name)
        arguments, prefix, environment = self._commands[name]
        self.start(name, arguments, prefix, **environment)

    def is_running(self, name):
        return self.processes[name].poll() is None

    def wait(self, *names, seconds=120):
        """Their exit statuses."""
        return {name: self.processes[name].wait(seconds) for name in names or self.processes}

    def finish(self, *names, seconds=120):
        statuses = self.wait(*names, seconds=seconds)
        assert set(statuses.values()) == {0}, statuses
        assert not any("Traceback" in self.output(name) for name in statuses)

    def wait_for(self, text, name=COORDINATOR, seconds=60):
        wait_until(lambda: text in self.output(name), seconds, f"{text!r} from {name}")

    def output(self, name):
        path = self.folder / f"{name}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def invitation(self, site):
        return self.folder / COORDINATOR / "invitations" / file_name(site)

    @property
    def port(self):
        return json.loads((self.folder / COORDINATOR / "state" / "run.json").read_text())["port"]

    def result(self, name=COORDINATOR):
        return json.loads((self.folder / name / "result.json").read_text())

    def weights(self, name=COORDINATOR):
        return (self.folder / name / "model" / "model.safetensors").read_bytes()

    def simulated_weights(self):
        result = hanse.simulate(self.study.changed({"simulation.baselines": False}), batched=False)
        return weights_file(result.model)
