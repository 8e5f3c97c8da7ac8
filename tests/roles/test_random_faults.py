from random import Random

import pytest

from fednode.errors import RunError
from tests.support import oracle
from tests.support.mayhem import Mayhem

SCHEDULES, BATCHES = 1000, 10


def random_world(seed, variant=None, least_size=0, stateful=True):
    random = Random(seed)

    def maybe(value, chance=0.3):
        return value if random.random() < chance else None

    nodes = random.randint(2, 5)
    faults = {
        "dropout": maybe(0.3),
        "churn": maybe({"up": 2, "down": 0.7}, 0.15),
        "stragglers": maybe({"chance": 0.3, "delay": random.choice([0.5, 6])}),
        "latency": maybe(0.02),
        "jitter": maybe(0.05),
        "loss": maybe(random.choice([0.02, 0.2])),
        "duplicate": maybe(0.2),
        "reorder": maybe(0.2),
        "partitions": maybe([{"nodes": [0], "round": 2, "seconds": random.choice([0.5, 4])}], 0.15) or [],
    }
    faults["downtime"] = faults["dropout"] and maybe(2)
    limits = {"grace": random.choice([0.3, 2]), "deadline": random.choice([4, 60]), "rejoin": 5, "patience": 200}
    settings = {"nodes": nodes, "rounds": random.randint(2, 5), "faults": faults, "round": limits}
    limits["min_nodes"] = maybe(2, 0.2) or 1
    if seed % 2:
        settings["mode"] = "decentralized"
    else:
        limits |= {"fraction": random.choice([0.5, 1]), "over_select": maybe(1.5) or 1}
    if variant and "codec" not in variant:
        limits |= {"min_nodes": 1, "over_select": 1}
    size = max(maybe(40_000, 0.15) or 5, least_size)
    world = Mayhem(settings | (variant or {}), seed, size=size, stateful=stateful)
    for _ in range(random.randint(0, 4)):
        moment = random.random() * random.choice([0.7, 5])
        if random.random() < 0.25:
            world.at(moment, world.restart_broker, random.choice([0.1, 3]))
            continue
        node = random.choice(world.everyone)
        back_after = random.choice([0.05, 1, 8] if node == "coordinator" else [0.05, 1, 8, None])
        world.at(moment, world.crash, node, back_after, random.choice([0, 0, 3]))
    return world, size


def check(seed):
    world, size = random_world(seed)
    world.play()
    horizontal = world.config.mode == "horizontal"
    leaders = ["coordinator"] if horizontal else sorted(set(world.everyone) - world.lost)
    assert world.outcomes.keys() >= set(leaders), "the run hangs"
    finished = [node for node in leaders if world.outcomes[node].status == "finished"]
    for node in set(leaders).difference(finished):
        assert isinstance(error := world.outcomes[node].error, RunError)
        # A peer that crashed before its first checkpoint may return to find that the others have finished.
        alone = world.lost or not (horizontal or node in world.checkpoints)
        assert "round.min_nodes" in str(error) or (alone and "round.patience" in str(error)), error
    if horizontal and finished:
        assert len(world.of_kind("round")) == world.config.rounds
        oracle.assert_close(world.outcomes["coordinator"].model["w"], oracle.fedavg(world.events, size))
    elif not horizontal:
        expected = oracle.mixing(world.events, oracle.ring(world.config.nodes), size)
        for node in finished:
            assert world.of_kind("round", by=node, round=world.config.rounds)
            oracle.assert_close(world.outcomes[node].model["w"], expected[node])
    return len(finished) == len(leaders)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_every_run_ends_with_the_model_of_its_recorded_participants_or_a_clear_failure(batch):
    finished = 0
    for seed in range(batch, SCHEDULES, BATCHES):
        try:
            finished += check(seed)
        except Exception as error:
            error.add_note(f"in schedule {seed}")
            raise
    assert finished >= 0.7 * SCHEDULES / BATCHES
