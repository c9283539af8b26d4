"""Random kills and cuts. Every run must end with the simulation's model. Run: python -m benchmarks.faults"""

import argparse
import collections
import itertools
import random
import tempfile
import time
from pathlib import Path

from tests.network.federation import COORDINATOR, Federation, write_study
from tests.network.relay import Proxy

MLP = "[model]\nname = 'mlp'\nhidden = [300, 300]\n[training]\nrounds = 12\nlocal_steps = 2\n"
STUDIES = {
    "exact": "",
    "scaffold": MLP + "algorithm = 'scaffold'\n",
    "site intercepts": "[model]\nsite_intercepts = true\nl2 = 0\n",
    "fedadam": MLP + "algorithm = 'fedadam'\npatience = 20\n[security]\naggregation = 'none'\n",
    "learned, 8 bits": MLP + "[federation]\nweighting = 'learned'\nupdate_bits = 8\n",
    "validation": MLP + "[federation]\nweighting = 'validation'\n[security]\nevaluation = 'plain'\n",
    "async": MLP + "[federation]\nschedule = 'async'\nupdate_bits = 8\n",
    "semi-sync": MLP + "algorithm = 'scaffold'\n[federation]\nschedule = 'semi-sync'\n",
}


def disturbed_run(folder, tables, rng, faults):
    """Faults come after random amounts of traffic, or of time, so that they fall in every stage and in start-up."""
    with Proxy() as proxy, Federation(write_study(folder, tables)) as run:
        run.serve()
        run.join_all(HTTPS_PROXY=proxy.url)
        done = collections.Counter()
        while sum(done.values()) < faults and (running := [name for name in run.processes if run.is_running(name)]):
            traffic = proxy.carried + rng.expovariate(1 / (4e6 if "mlp" in tables else 8e4))
            deadline = time.monotonic() + (rng.uniform(0, 1) if rng.random() < 0.15 else 10)
            while proxy.carried < traffic and time.monotonic() < deadline and run.is_running(COORDINATOR):
                time.sleep(0.001)
            victim = rng.choice([*running, COORDINATOR, "network", "network"])
            if victim == "network":
                proxy.is_down = True
                proxy.cut()
                time.sleep(rng.uniform(0, 0.5))
                proxy.is_down = False
            elif run.is_running(victim):
                run.restart(victim)
            else:
                continue
            done[victim if victim in (COORDINATOR, "network") else "site"] += 1
        run.finish(seconds=180)
        # Where the model depends on timing, the parties can only be asked to agree.
        expected = run.weights() if "schedule" in tables else run.simulated_weights()
        return done, {run.weights(name) for name in run.processes} == {expected}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, total, right = random.Random(options.seed), collections.Counter(), []
    for name, tables in itertools.cycle(STUDIES.items()):
        if total.total() >= options.faults:
            break
        with tempfile.TemporaryDirectory() as folder:
            done, is_right = disturbed_run(Path(folder), tables, rng, min(10, options.faults - total.total()))
        total, right = total + done, [*right, is_right]
        print(f"{name}: {dict(done)}, {'the right model' if is_right else 'A WRONG MODEL'}", flush=True)
    print(f"{total.total()} faults {dict(total)}: {sum(right)} of {len(right)} runs ended with the right model")
    raise SystemExit(not all(right))


if __name__ == "__main__":
    main()
