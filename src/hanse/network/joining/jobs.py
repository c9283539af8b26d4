"""The thread in which a site does its asynchronous jobs, over a connection of its own."""

import threading
from collections.abc import Sequence
from contextlib import closing

from hanse.network.addresses import Address
from hanse.network.joining.connection import Connection
from hanse.network.joining.mailbox import Mailbox
from hanse.network.joining.participant import Participant


class Jobs:
    def __init__(self, participant: Participant, addresses: Sequence[Address], run: str) -> None:
        self._participant = participant
        self._error: Exception | None = None
        if participant.plan.settings.federation.schedule == "async":
            # A daemon, since at the end it may be waiting on its socket for a job that never comes.
            threading.Thread(target=self._work, args=(addresses, run), daemon=True).start()

    def check(self) -> None:
        if self._error is not None:
            raise self._error

    def close(self) -> None:
        self._participant.call_off_training()

    def _work(self, addresses: Sequence[Address], run: str) -> None:
        participant, identity = self._participant, self._participant.identity
        certificate = identity.certificate
        try:
            # Silent, since the other connection tells of any trouble.
            with closing(Connection(addresses, identity.tls(), lambda _: None)) as connection:
                mailbox = Mailbox(connection, run, identity.site, lambda: participant.log.durable_head, "jobs")
                while not participant.site.holdings.is_called_off:
                    participant.take_next_job(mailbox)
                    if identity.certificate is not certificate:
                        certificate = identity.certificate
                        connection.use(identity.tls())
        except Exception as error:
            self._error = error
