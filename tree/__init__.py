"""Token sequences → a prefix tree in flat arrays, with positions and the attention mask."""

from asktree.tree.blocks import Blocks, cut_blocks
from asktree.tree.builder import Growth, TreeBuilder
from asktree.tree.tree import NO_PAST, Ints, Tree

__all__ = ["NO_PAST", "Blocks", "Growth", "Ints", "Tree", "TreeBuilder", "cut_blocks"]
