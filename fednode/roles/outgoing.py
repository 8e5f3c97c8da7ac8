"""What a client's trained weights go through before they are sent: its own privacy, then the codec."""

import numpy as np

from fednode.jobs import State
from fednode.roles.node import RESIDUAL, Work
from fednode.roles.recipe import Recipe
from fednode.wire.layout import Weights
from fednode.wire.letters import Blob


def pack_update(recipe: Recipe, work: Work, received: Weights) -> tuple[Blob, State]:
    """Returns the blob, and the state to keep if the update counts."""
    coder, space, privacy, weights = recipe.coder, recipe.space, recipe.privacy, work.sent
    if privacy and privacy.on_node:
        model = space.vector(received)
        weights = space.weights(
            model + privacy.noised(privacy.clipped(space.vector(weights) - model), work.seed), weights
        )
    if coder.codec.kind != "topk":
        return coder.encode(weights if work.extra is None else (*weights, work.extra), received, work.seed), work.state
    # Error feedback (Stich, Cordonnier and Jaggi, arXiv 1809.07599): what is left out now is added to the next update.
    owed = space.vector(weights) + work.state.get(RESIDUAL, 0)
    blob = coder.encode(space.weights(owed, weights), received)
    with np.errstate(all="ignore"):
        return blob, {**work.state, RESIDUAL: np.nan_to_num(owed - space.vector(coder.decode(blob, received)))}
