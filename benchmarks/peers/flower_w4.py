"""Flower SecAgg+: 10 clients, 1M parameters, no-op training, 10 shares, threshold 7.

Run: ./run.sh flwr flower_w4.py sim|deploy secagg|plain ROUNDS     (plain is the control)
"""

import sys

if __name__ == "__main__":
    from flower_launch import launch

    sys.exit(launch(__file__, 10, " ".join(sys.argv[2:]), 1 if sys.argv[1] == "sim" else None))

import time

from common import mark, payload
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import ServerApp


class Echo(NumPyClient):
    def fit(self, parameters, config):
        return parameters, 1000, {}  # 1000 is the default max_weight: best precision


def maybe_mask(message, context, call_next):
    if context.run_config["variant"].startswith("secagg"):
        return secaggplus_mod(message, context, call_next)
    return call_next(message, context)


server = ServerApp()
client = ClientApp(client_fn=lambda context: Echo().to_client(), mods=[maybe_mask])


@server.main()
def main(grid, context):
    mode, rounds = context.run_config["variant"].split()
    while len(list(grid.get_node_ids())) < 10:
        time.sleep(0.1)
    strategy = FedAvg(
        fraction_evaluate=0.0,
        min_fit_clients=10,
        min_available_clients=10,
        initial_parameters=ndarrays_to_parameters(payload(1_000_000)),
        evaluate_fn=lambda r, arrays, _: mark(arrays),
    )
    fit = SecAggPlusWorkflow(num_shares=10, reconstruction_threshold=7) if mode == "secagg" else None
    DefaultWorkflow(fit_workflow=fit)(grid, LegacyContext(context, ServerConfig(int(rounds)), strategy))
