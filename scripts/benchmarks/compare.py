"""Times fednode beside its peers, one run after another, and prints tables of ratios. Use an idle machine."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PEERS_PYTHON = str(Path(os.environ.get("PEERS", ".venv-peers"), "bin", "python").absolute())
CENTRAL = ("mlp100", "tiny1000", "cnn10")
SIMULATED = (*CENTRAL, "ring16", *(f"{name}-uneven" for name in (*CENTRAL, "ring16")), "gru", "batchnorm")
DEPLOYED = ("wire", "wire-none", "mlp4", "tiny4")
VARIATIONS = {
    "mlp100": ("algorithm=fedprox", "algorithm=scaffold"),
    "ring16": ("algorithm=exact-diffusion", "evaluate.unmixed=false"),
}
ALL = (*SIMULATED, "variations", *DEPLOYED)


def measure(python: str, script: str, *arguments: str) -> dict:
    environment = {"FASHION_MNIST_DIR": "/usr/share/datasets/fashion-mnist", **os.environ}
    done = subprocess.run(
        [python, HERE / script, *arguments], capture_output=True, text=True, env=environment, check=False
    )
    if done.returncode:
        sys.exit(f"{script} {' '.join(arguments)} failed:\n{done.stderr[-2000:]}")
    line = json.loads([line for line in done.stdout.splitlines() if line.startswith("{")][-1])
    return line | {"round_s": line.get("steady_round_s") or line["round_s"]}


def in_turns(repeats: int, *commands: tuple[str, ...]) -> list[dict]:
    """Each command's medians, from runs that alternate so that a change in the machine hits all alike."""
    turns = [[measure(sys.executable, *command) for command in commands] for _ in range(repeats)]
    return [
        {
            key: statistics.median(line[key] for line in lines)
            for key, value in lines[0].items()
            if isinstance(value, float)
        }
        for lines in zip(*turns, strict=True)
    ]


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print(f"|{'---|' * len(cells)}")


def simulated(names: list[str], repeats: int, others: bool) -> None:
    header(
        "Workload",
        "fednode, s a round",
        "Plain loop",
        "pfl",
        "Flower",
        "Whole process, against the plain loop",
        "Accuracy, ours / the loop's",
    )
    for name in names:
        ours, plain = in_turns(repeats, ("run_fednode.py", name), ("plain_loop.py", name))
        slower = ["", ""]
        if others and name in CENTRAL:
            pfl = measure(PEERS_PYTHON, "run_pfl.py", name)
            flower = measure(PEERS_PYTHON, "flower/run_flower.py", "--workload", name, "--runtime", "sim")
            slower = [f"{peer['round_s'] / ours['round_s']:.1f}x" for peer in (pfl, flower)]
        whole = f"{ours['wall_s']:.1f} s, {plain['wall_s'] / ours['wall_s']:.1f}x"
        accuracy = f"{ours['accuracy']:.1%} / {plain['accuracy']:.1%}"
        row(
            f"`{name}`",
            f"{ours['round_s']:.4f}",
            f"{plain['round_s'] / ours['round_s']:.1f}x",
            *slower,
            whole,
            accuracy,
        )


def variations(_names: list[str], repeats: int, _others: bool) -> None:
    header("Workload", "With", "s a round", "Share of the default's speed")
    for name, changes in VARIATIONS.items():
        default, *changed = in_turns(
            repeats, ("run_fednode.py", name), *(("run_fednode.py", name, "--set", change) for change in changes)
        )
        for change, line in zip(changes, changed, strict=True):
            row(f"`{name}`", f"`{change}`", f"{line['round_s']:.4f}", f"{default['round_s'] / line['round_s']:.0%}")


def deployed(names: list[str], repeats: int, others: bool) -> None:
    header("Workload", "fednode, s a round", "Against its floor", "Flower")
    for name in names:
        floor, slower = "", ""
        if name.startswith("wire"):
            ours, bare = in_turns(repeats, ("run_deployed.py", name), ("bare_mqtt.py",))
            floor = f"{ours['round_s'] / bare['round_s']:.2f}x the bare transfer"
        else:
            (ours,) = in_turns(repeats, ("run_deployed.py", name))
        if "work_s" in ours:
            floor = f"{ours['round_s'] / ours['work_s']:.2f}x its training and scoring"
        if others and name in ("wire", "mlp4"):
            flower = measure(
                PEERS_PYTHON, "flower/run_flower.py", "--workload", name, "--runtime", "deploy", "--rounds", "2"
            )
            slower = f"{flower['round_s'] / ours['round_s']:.0f}x"
        row(f"`{name}`", f"{ours['round_s']:.4f}", floor, slower)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(ALL)}; all by default")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="leave pfl and Flower out")
    args = parser.parse_args()
    if unknown := set(args.workloads).difference(ALL):
        parser.error(f"there is no workload {min(unknown)}")
    for table, known in ((simulated, SIMULATED), (variations, ("variations",)), (deployed, DEPLOYED)):
        if names := [name for name in args.workloads or known if name in known]:
            table(names, args.repeats, not args.quick)


if __name__ == "__main__":
    main()
