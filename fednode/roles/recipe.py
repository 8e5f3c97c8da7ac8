"""All that a role needs to work on a model: its engine, its algorithm and its codec."""

from dataclasses import dataclass

from fednode.algorithms.base import Algorithm
from fednode.algorithms.catalog import check_buffers
from fednode.algorithms.privacy import Mechanism
from fednode.algorithms.space import Space
from fednode.jobs import Engine
from fednode.roles.host import Host
from fednode.schemas.config import Config
from fednode.wire.codecs.coder import Coder


@dataclass(frozen=True, slots=True)
class Recipe:
    config: Config
    engine: Engine
    algorithm: Algorithm
    space: Space
    coder: Coder
    """For the weights, followed by the algorithm's extra vector if it has one."""
    privacy: Mechanism | None
    works_locally: bool
    """Whether the algorithm has a part on the node."""

    @classmethod
    def of(cls, host: Host, config: Config, engine: Engine) -> "Recipe":
        check_buffers(config, engine.layout)
        algorithm, space = host.workshop.algorithm(config), Space(engine.layout)
        host.introduce(config, engine)
        coder = host.coder(config, (*engine.layout.parts, *[space.part] * algorithm.has_extra))
        privacy = Mechanism(config) if config.privacy else None
        return cls(config, engine, algorithm, space, coder, privacy, algorithm.overrides("adjust", "after_training"))
