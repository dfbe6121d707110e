"""A TCP proxy on loopback, whose connections can be cut."""

import select
import socket
import struct
import threading
import time
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Proxy(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.port = self.server_address[1]
        self.target_port = target_port
        self.drops_answers = False
        self.is_cut = False
        self.cuts = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def cut(self, seconds_without_answers, seconds_down):
        """At first requests arrive and their answers are lost. Then every connection is reset, new ones too."""
        self.drops_answers = True
        time.sleep(seconds_without_answers)
        self.is_cut = True
        self.cuts += 1
        time.sleep(seconds_down)
        self.drops_answers = False
        self.is_cut = False


class _Relay(BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target_port)) as target:
            self._relay(self.request, target)

    def _relay(self, client, target):
        proxy = self.server
        cuts_before = proxy.cuts
        lost_an_answer = False
        for end in (client, target):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while not proxy.is_cut and proxy.cuts == cuts_before:
            for source in select.select([client, target], [], [], 0.2)[0]:
                data = source.recv(2**16)
                if not data:
                    return
                if source is client:
                    target.sendall(data)
                elif proxy.drops_answers or lost_an_answer:
                    lost_an_answer = True  # TCP never delivers what comes after a gap.
                else:
                    client.sendall(data)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # Closing then resets it.
        client.close()
