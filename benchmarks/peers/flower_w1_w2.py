"""Flower's Ray simulation through `flwr run`.

Run: ./run.sh flwr flower_w1_w2.py w1|w2 CPUS_PER_CLIENT     (Flower's default is 2)
"""

import sys

if __name__ == "__main__":  # before the heavy imports, so that start-up is Flower's alone
    from flower_launch import launch

    sys.exit(launch(__file__, {"w1": 100, "w2": 10}[sys.argv[1]], sys.argv[1], int(sys.argv[2])))

from common import mark
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from workloads import SPECS, make_model, train

server = ServerApp()
client = ClientApp()


@client.train()
def fit(message, context):
    name = context.run_config["variant"]
    model = make_model(name)
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    train(model, name, int(context.node_config["partition-id"]))
    reply = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": SPECS[name].rows})}
    return Message(RecordDict(reply), reply_to=message)


@server.main()
def main(grid, context):
    name = context.run_config["variant"]
    spec = SPECS[name]
    FedAvg(fraction_evaluate=0.0, min_train_nodes=spec.clients, min_available_nodes=spec.clients).start(
        grid,
        ArrayRecord(make_model(name).state_dict()),
        num_rounds=spec.rounds,
        evaluate_fn=lambda _, arrays: mark(arrays.to_numpy_ndarrays()),
    )
