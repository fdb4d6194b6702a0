"""A real S3 server on loopback, and a link to it that can be slow or break."""

import os
import socket
import socketserver
import struct
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

WEED = Path(__file__).parents[1] / ".venv/seaweedfs/bin/weed"
KEY, SECRET = "tester", "a-secret-of-the-tests"
SERVICES = ("master", "volume", "filer", "s3")
BUSY = b"HTTP/1.1 503 Slow Down\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"


def free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def seaweed(folder):
    """Yield the port of a server that has the bucket `data`."""
    import s3fs

    names = [f"-{service}.port{kind}" for service in SERVICES for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    port = ports["-s3.port"]
    command = [WEED, "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-s3.port.iceberg=0"]
    command += ["-master.volumeSizeLimitMB=1000", "-volume.max=64", "-master.electionTimeout=1s"]
    command += [f"-{name}.localSocket={folder}/{name}.sock" for name in ("filer", "s3")]
    command += [f"{name}={number}" for name, number in ports.items()]
    with open(f"{folder}/log", "w") as log:
        server = subprocess.Popen(command, env=os.environ | environment(port), stderr=log)
    try:
        store = s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=f"http://127.0.0.1:{port}")
        while not _listens(port):
            assert server.poll() is None, Path(folder, "log").read_text()[-2000:]
            time.sleep(0.2)
        store.mkdir("data")
        yield port
    finally:
        server.kill()
        server.wait()


def _listens(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


class Link(socketserver.ThreadingTCPServer):
    """Delays each request by `latency`, and resets the connection in each `break_every`th reply.

    `asked` has the first line of each request. Where `is_busy(line)`, the answer is a 503.
    """

    daemon_threads, request_queue_size = True, 1024

    def __init__(self, target, latency=0.0):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target, self.latency, self.break_every = target, latency, 0
        self.requests = self.received = self.broken = 0
        self.asked, self.is_busy = [], lambda line: False
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    doomed = False

    def handle(self):
        link = self.server
        with socket.create_connection(("127.0.0.1", link.target)) as far, suppress(OSError):
            for end in far, self.request:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.reply, args=[far], daemon=True).start()
            while data := self.request.recv(2**20):
                if data.startswith((b"GET /", b"HEAD /", b"PUT /", b"POST /")):
                    link.requests += 1
                    self.doomed = link.break_every and link.requests % link.break_every == 0
                    time.sleep(link.latency)
                    link.asked.append(line := data.partition(b"\r\n")[0].decode())
                    if link.is_busy(line):
                        self.refuse()
                        break
                far.sendall(data)
            far.shutdown(socket.SHUT_RDWR)

    def refuse(self):
        self.request.sendall(BUSY)
        while self.request.recv(2**20):  # Closing with unread bytes would reset the connection.
            pass

    def reply(self, far):
        buffer = memoryview(bytearray(2**20))
        with suppress(OSError):
            while count := far.recv_into(buffer):
                self.server.received += count
                self.request.sendall(buffer[: count * 3 // 4 if self.doomed else count])
                if self.doomed:
                    self.server.broken += 1
                    self.request.setsockopt(
                        socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                    )
                    break
            self.request.shutdown(socket.SHUT_RDWR)
