"""FedProx. Li et al., "Federated Optimization in Heterogeneous Networks", arXiv 1812.06127."""

from fednode.algorithms.base import Adjustment, Algorithm, Local


class FedProx(Algorithm):
    """Each node minimises its loss plus `mu / 2 * |w - model|^2`."""

    def adjust(self, local: Local) -> Adjustment:
        return Adjustment(proximal=self.settings.mu)
