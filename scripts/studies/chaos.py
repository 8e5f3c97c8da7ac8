"""Runs real federations while killing nodes, the coordinator and the broker, and cutting links.

Each run must end, with the model that an oracle works out from its recorded participants.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

from tests.support import oracle
from tests.support.lab import Lab

NODES, ROUNDS, SIZE = 3, 40, 50_000
TOY = {"size": SIZE, "seconds": 0.05}


def chaos_run(seed: int) -> str:
    random, mode = Random(seed), ("horizontal", "decentralized")[seed % 2]
    with tempfile.TemporaryDirectory() as folder, Lab(folder) as lab:
        broker = lab.broker()
        proxy = lab.proxy(broker)
        limits = {"grace": random.choice([0.3, 5]), "rejoin": 10}
        config = lab.config(mode=mode, nodes=NODES, rounds=ROUNDS, round=limits, faults={"dropout": 0.1})
        leader, nodes = lab.federation(config, proxy.url, NODES, mode, toy=TOY)
        processes = [*nodes, *filter(None, [leader])]
        witness = len(processes) - 1
        for process in processes[witness:] if leader else processes:
            process.until(lambda process=process: process.events("round"))
        blows = []
        # The blows stop well before the end, as nobody can rejoin a run that is over.
        while len(blows) < 5 and all(len(process.events("round")) < ROUNDS / 2 for process in processes):
            time.sleep(random.random() * 0.4)
            blows.append(random.choice(["kill", "kill", "broker", "cut"]))
            if blows[-1] == "kill":
                victim = random.randrange(len(processes))
                processes[victim].kill()
                processes[victim] = processes[victim].resumed()
                processes[victim].says("transport")
            elif blows[-1] == "broker":
                broker.kill()
                broker.start()
            else:
                proxy.cut()
        for process in processes:
            process.wait(seconds=120)
        if leader:
            leader = processes[witness]
            assert leader.column("round") == list(range(1, ROUNDS + 1))
            oracle.assert_close(leader.model()["w"], oracle.fedavg(leader.events(), SIZE))
        else:
            expected = oracle.mixing([event for peer in processes for event in peer.events()], oracle.ring(NODES), SIZE)
            for node, peer in enumerate(processes):
                oracle.assert_close(peer.model()["w"], expected[str(node)])
        assert broker.chunks() == []
    return f"{mode}: {', '.join(blows)}"


def attempt(seed: int) -> bool:
    try:
        print(f"run {seed} is right after {chaos_run(seed)}", flush=True)
    except AssertionError as error:
        print(f"run {seed} FAILED at line {error.__traceback__.tb_next.tb_lineno}: {str(error)[-1500:]}", flush=True)
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--at-once", type=int, default=2)
    args = parser.parse_args()
    with ThreadPoolExecutor(args.at_once) as pool:
        right = sum(pool.map(attempt, range(args.first_seed, args.first_seed + args.runs)))
    print(f"{right} passed, {args.runs - right} failed")
    sys.exit(right < args.runs)


if __name__ == "__main__":
    main()
