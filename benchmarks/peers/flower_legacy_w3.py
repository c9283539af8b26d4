"""Flower's deprecated start_server (gRPC): 4 client processes, 10M parameters, no-op training.

Run: ./run.sh flwr flower_legacy_w3.py
"""

import os
import subprocess
import sys

from common import mark, payload
from flwr.client import NumPyClient, start_client
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerConfig, start_server
from flwr.server.strategy import FedAvg

ADDRESS, ROUNDS = "127.0.0.1:8080", 5


class Echo(NumPyClient):
    def fit(self, parameters, config):  # a small offset, so that replies differ
        return [a + (os.getpid() % 9973 + 1) * 1e-7 for a in parameters], 1, {}


class Timed(FedAvg):
    def initialize_parameters(self, client_manager):
        for _ in range(4):
            subprocess.Popen([sys.executable, __file__, "--client"])
        client_manager.wait_for(4)
        return ndarrays_to_parameters(payload(10_000_000))


if "--client" in sys.argv:
    start_client(server_address=ADDRESS, client=Echo().to_client(), insecure=True)
else:
    start_server(
        server_address=ADDRESS,
        config=ServerConfig(ROUNDS),
        strategy=Timed(
            fraction_evaluate=0.0,
            min_fit_clients=4,
            min_available_clients=4,
            evaluate_fn=lambda r, arrays, _: mark(arrays if r == ROUNDS else None),
        ),
    )
