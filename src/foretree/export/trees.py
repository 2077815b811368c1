"""A forest in a graph, with the very bits that `Forest.predict` gives."""

from dataclasses import dataclass

import numpy as np
from onnx import numpy_helper

from foretree.export.tensor import take
from foretree.regressors.networks import Array
from foretree.regressors.trees.forest import Forest

ML_DOMAIN = "ai.onnx.ml"
_BYTES_PER_LEAF = 38  # with its split, at most


@dataclass(frozen=True)
class GraphForest:
    """Stands in for a `Forest`. Every call stores the splits anew, so repeat it only in a loop."""

    forest: Forest

    def predict(self, rows: Array) -> Array:
        """Each group's mean leaf value, as (rows, groups, outputs).

        ONNX's leaves hold one number each, and its threads add trees in any order. So the operator
        only finds the leaves, and their values are looked up and added afterwards.
        """
        forest = self.forest
        roots, places = np.unique(forest.roots, return_inverse=True)
        leaves = take(self._leaves(rows, roots), places.reshape(forest.roots.shape), axis=1)
        values = take(forest.values[forest.nodes["jump"] < 0], leaves)
        return values.sum(axis=2) / forest.roots.shape[1]

    def _leaves(self, rows: Array, roots: np.ndarray) -> Array:
        """For each row and root, the place among all leaves of the one that the row reaches."""
        nodes = self.forest.nodes
        is_leaf = nodes["jump"] < 0
        leaves = np.flatnonzero(is_leaf)
        rows.graph.make_room(_BYTES_PER_LEAF * len(leaves))
        # A tree must start with a split, so a lone leaf gets one that leads to it both ways.
        is_split = ~is_leaf
        is_split[roots] = True
        splits = np.flatnonzero(is_split)
        left = splits + nodes["jump"][splits].clip(0)
        right = left + ~is_leaf[splits]
        split_ids = np.cumsum(is_split) - 1
        ids = np.where(is_leaf, np.cumsum(is_leaf) - 1, split_ids)
        lists = {
            "tree_roots": split_ids[roots],
            "nodes_featureids": nodes["feature"][splits],
            "nodes_truenodeids": ids[left],
            "nodes_trueleafs": is_leaf[left],
            "nodes_falsenodeids": ids[right],
            "nodes_falseleafs": is_leaf[right],
            "leaf_targetids": (np.searchsorted(roots, leaves, "right") - 1).clip(0),
        }
        found = rows.astype(float).then(
            "TreeEnsemble",
            domain=ML_DOMAIN,
            shape=(len(rows), len(roots)),
            n_targets=len(roots),
            nodes_modes=numpy_helper.from_array(np.zeros(len(splits), np.uint8)),  # x <= threshold
            nodes_splits=numpy_helper.from_array(nodes["threshold"][splits]),
            leaf_weights=numpy_helper.from_array(np.arange(len(leaves), dtype=float)),
        )
        for name, numbers in lists.items():  # `make_node` would check millions of them one by one
            attribute = rows.graph.nodes[-1].attribute.add(name=name, type="INTS")
            attribute.ints.extend(numbers.astype(np.int64).tolist())
        return found.astype(np.int64)
