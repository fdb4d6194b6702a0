"""Time ranged reads from S3 through fsspec and through obstore, which must be installed by hand.

python benchmarks/clients.py
"""

import os
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import obstore

from tailwise.remote import Remote

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import buckets

SIZE, THREADS = 2**28, 32


def works_after_fork(read):
    if not (child := os.fork()):
        try:
            signal.alarm(10)
            os._exit(len(read(0, 10)) != 10)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def main():
    with tempfile.TemporaryDirectory() as folder, buckets.seaweed(folder) as port:
        os.environ.update(buckets.environment(port))

        Path(folder, "blob").write_bytes(os.urandom(SIZE))
        (blob := Remote("s3://data/blob")).upload(Path(folder, "blob"))
        store = obstore.store.S3Store("data", client_options={"allow_http": True})
        readers = {
            "fsspec": blob.read,
            "obstore": lambda start, stop: obstore.get_range(store, "blob", start=start, end=stop),
        }
        for length, count in (2**15, 2000), (2**21, 500):
            starts = [n * 7919 * length % SIZE for n in range(count)]
            for name, read in [*readers.items()] * 2:
                wall, cpu = time.perf_counter(), time.process_time()
                with ThreadPoolExecutor(THREADS) as threads:
                    got = sum(map(len, threads.map(read, starts, [s + length for s in starts])))
                wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
                print(
                    f"{name}, {length:,} bytes: {count / wall:,.0f} reads/s, "
                    f"{got / wall / 1e6:,.0f} MB/s, {cpu / count * 1000:.2f} ms of CPU each"
                )
        for name, read in readers.items():
            print(f"{name} works in a forked worker: {works_after_fork(read)}", flush=True)


if __name__ == "__main__":
    main()
