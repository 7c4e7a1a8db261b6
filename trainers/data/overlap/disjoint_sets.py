"""Union-find. SciPy's costs a first load half a second of imports, also where no scenes overlap."""


class DisjointSets:
    """A partition of `range(count)`, initially into single elements."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))
        self.merge_count = 0

    def find_root(self, element: int) -> int:
        """Return the representative of the set that holds `element`."""
        parents = self._parents
        while parents[element] != element:
            parents[element] = parents[parents[element]]
            element = parents[element]
        return element

    def are_connected(self, first: int, second: int) -> bool:
        """Return whether `first` and `second` are in one set."""
        return self.find_root(first) == self.find_root(second)

    def merge_sets(self, first: int, second: int) -> bool:
        """Join the sets of `first` and `second`, and return whether they were separate."""
        first_root, second_root = self.find_root(first), self.find_root(second)
        self._parents[second_root] = first_root
        self.merge_count += first_root != second_root
        return first_root != second_root
