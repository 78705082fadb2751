"""Settings of the two graph modalities: many small graphs, and the nodes of one large one."""

from typing import Literal

from pydantic import Field

from contraray.config.section import Section


class Perturbations(Section):
    drop_nodes: float = Field(default=0.0, ge=0, le=1)
    """Share of the nodes that a view drops."""
    drop_edges: float = Field(default=0.0, ge=0, le=1)
    """Share of the edges that a view drops, each in both directions."""
    add_edges: float = Field(default=0.0, ge=0, le=1)
    """Random edges to add, as a share of those there are."""
    mask_nodes: float = Field(default=0.0, ge=0, le=1)
    """Chance that a node's features are zeroed."""
    mask_edges: float = Field(default=0.0, ge=0, le=1)
    """Chance that an edge's features are zeroed."""
    mask_columns: float = Field(default=0.0, ge=0, le=1)
    """Chance that a feature is zeroed throughout a graph."""


class GraphViews(Perturbations):
    subgraph: float = Field(default=0.0, ge=0, le=1)
    """Share of the nodes that a subgraph, grown at random from one node, leaves out."""
    combine: Literal["all", "one"] = "all"
    """Apply all the changes that are set, or draw one of them for each view of each graph."""
    keep: float = Field(default=0.3, gt=0, le=1)
    """Least share of a graph's nodes that stay, and of the edges between those."""


class Graph(Section):
    SHAPING = frozenset({"degrees"})

    degrees: bool = True
    """Add each node's degree to its features. A graph with no features always gets it."""
    views: GraphViews = GraphViews()


class NodeViews(Perturbations):
    walk: int | None = Field(default=None, ge=0, le=32)
    """The second view is of a node up to this many steps away. Unset: 3; for users and items 1."""
    centrality: Literal["none", "degree", "eigenvector", "pagerank"] = "none"
    """Drop and mask the least central edges, nodes and features more often (GCA)."""
    clusters: int = Field(default=0, ge=0, le=1024)
    """Drop and add only edges between this many clusters of the propagated features (GDCL)."""

    @property
    def changes_the_graph(self) -> bool:
        return any(getattr(self, name) for name in Perturbations.model_fields)


class Node(Section):
    SHAPING = frozenset({"hops", "features"})

    features: Literal["given", "structure", "ids"] | None = None
    """Unset: `given` if there are any, else learned `ids` for users and items, else `structure`."""
    sides: Literal[1, 2] | None = None
    """2 gives an edge's ends separate ids. Unset: 2 if its first column is named for a user."""
    hops: int = Field(default=3, ge=0, le=64)
    """How far features are propagated, for the `linear` encoder and the baseline."""
    fanout: int | None = Field(default=None, ge=0)
    """Neighbours sampled for a node; 0 encodes the whole graph. Unset: 10 past 250,000 edges."""
    views: NodeViews = NodeViews()
