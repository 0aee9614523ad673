"""The simulator with its checks on, and a record of what was asked of it."""

from graphcert.kernels.simulator import Simulator


class Watched(Simulator):
    def __init__(self, target="gfx942"):
        super().__init__(target, checked=True)
        self.sources, self.products, self.uploaded, self.copied, self.graphs = [], [], 0, 0, 0

    def compile(self, source, names):
        self.sources.append(source)
        return super().compile(source, names)

    def upload(self, address, array):
        self.uploaded += array.nbytes
        super().upload(address, array)

    def multiply(self, product, *addresses):
        self.products.append(product)
        super().multiply(product, *addresses)

    def copy(self, target, source, size, rows=1, *pitches):
        self.copied += size * rows
        super().copy(target, source, size, rows, *pitches)

    def record(self, work):
        self.graphs += 1
        return super().record(work)
