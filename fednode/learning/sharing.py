"""Which of a model's tensors are shared, which are frozen, and which each node keeps."""

from collections.abc import Mapping
from hashlib import sha256

from torch import nn

from fednode.errors import UsageError
from fednode.jobs import State
from fednode.learning.arrays import as_array
from fednode.learning.patterns import select
from fednode.learning.tensors import first_names
from fednode.schemas.training import Model
from fednode.wire.layout import Array, Layout, LayoutError, Weights

LOCAL_KEY = "local_tensors"
"""Where a node's state holds its local tensors, by name."""


class Sharing:
    """Sorts the module's tensors, and turns gradients off for the frozen ones."""

    def __init__(self, module: nn.Module, model: Model) -> None:
        tensors = module.state_dict(keep_vars=True)
        live = dict(module.named_buffers(remove_duplicate=False))
        live.update(module.named_parameters(remove_duplicate=False))
        if strays := [name for name, tensor in tensors.items() if live.get(name) is not tensor]:
            raise UsageError(
                f"model: '{strays[0]}' in its state_dict is not its parameter or buffer of that name, so weights "
                "could not be put there; keep state in buffers, and leave state_dict as torch makes it"
            )
        self.firsts = first_names(tensors)
        self.frozen, self.local = _frozen_and_local(module, model)
        self.trainable = [name for name, tensor in module.named_parameters() if tensor.requires_grad]
        if not self.trainable:
            raise UsageError("model: it has no parameter that is not frozen, so there is nothing to train")
        try:
            copies = {first: as_array(tensors[first].detach()).copy() for first in set(self.firsts.values())}
            self.initial = {name: copies[first] for name, first in self.firsts.items()}
            kept = self.frozen | self.local
            shared = {name: array for name, array in self.initial.items() if name not in kept}
            buffers = {name for name in shared if not tensors[name].requires_grad}
            self.layout = Layout.of(shared, buffers, self._frozen_hash())
        except (LayoutError, TypeError) as error:
            raise UsageError(f"model: {error}") from error
        if not any(part.trainable for part in self.layout.parts):
            raise UsageError("model.local: it leaves no trained tensor to share; name fewer tensors")
        self.initial_weights = self.layout.pack(shared)
        self.initial |= self.layout.unpack(self.initial_weights)  # So that they are held once.
        self._initial_local = {name: self.initial[name] for name in tensors if name in self.local & copies.keys()}

    def local_tensors(self, state: State) -> Mapping[str, Array]:
        """A node's local tensors, each under its first name."""
        tensors: Mapping[str, Array] = state.get(LOCAL_KEY, self._initial_local)
        return tensors

    def with_local(self, state: State, tensors: Mapping[str, Array]) -> State:
        return {**state, LOCAL_KEY: tensors} if self.local else state

    def changing(self, weights: Weights, state: State) -> dict[str, Array]:
        """A node's shared and local tensors."""
        return self.layout.unpack(weights) | dict(self.local_tensors(state))

    def export(self, weights: Weights, state: State) -> dict[str, Array]:
        tensors = self.initial | self.changing(weights, state)
        return {name: tensors[first] for name, first in self.firsts.items()}

    def describe(self) -> str:
        sizes = {"shared": 0, "frozen": 0, "local": 0}
        for name in set(self.firsts.values()):
            role = "frozen" if name in self.frozen else "local" if name in self.local else "shared"
            sizes[role] += self.initial[name].size
        if not (self.frozen or self.local):
            return f"{sizes['shared']:,} weights"
        return "weights: " + ", ".join(f"{size:,} {role}" for role, size in sizes.items() if size)

    def _frozen_hash(self) -> str:
        digest = sha256()
        for name in sorted(self.frozen):
            array = self.initial[name]
            digest.update(f"{name} {array.dtype} {array.shape}".encode())
            digest.update(array.tobytes())
        return digest.hexdigest() if self.frozen else ""


def _frozen_and_local(module: nn.Module, model: Model) -> tuple[set[str], set[str]]:
    frozen, local = select("model.frozen", model.frozen, module), select("model.local", model.local, module)
    if both := frozen & local:
        raise UsageError(f"model: '{min(both)}' is both frozen and local; take it out of one with a '!pattern'")
    tensors = module.state_dict(keep_vars=True)
    parameters = dict(module.named_parameters(remove_duplicate=False))
    for name, parameter in parameters.items():
        if name in frozen or name not in tensors:
            parameter.requires_grad_(False)
    fixed = {name for name, parameter in parameters.items() if name in tensors and not parameter.requires_grad}
    if local and local <= fixed:
        raise UsageError(f"model.local: it names only tensors with requires_grad=False, such as '{min(local)}'")
    buffers = {name for name in tensors.keys() - parameters.keys() - local if _in_frozen_layer(module, name)}
    return frozen | fixed | buffers, local - fixed


def _in_frozen_layer(module: nn.Module, name: str) -> bool:
    """Whether the nearest layer around a buffer that has parameters trains none of them."""
    layers = dict(module.named_modules(remove_duplicate=False))
    while name:
        name = name.rpartition(".")[0]
        if name in layers and (parameters := list(layers[name].parameters())):
            return not any(parameter.requires_grad for parameter in parameters)
    return False
