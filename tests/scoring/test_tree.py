import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from quadcal.backends.torch.masks import visible
from quadcal.scoring.tree import Forest, Tree

tokens = st.lists(st.integers(0, 2), min_size=1, max_size=5).map(tuple)
continuations = st.lists(tokens, max_size=6)


def ancestors(ends, node):
    return [j for j in range(len(ends)) if j <= node < ends[j]]


@given(head=tokens, context=tokens, continuations=continuations)
def test_each_token_is_predicted_from_exactly_what_precedes_it(head, context, continuations):
    tree = Tree.build(head, context, continuations)
    read = []
    for place, token, owner in zip(*tree.readings):
        seen = ancestors(tree.ends, tree.read_nodes()[place])
        assert tree.depths[seen].tolist() == list(range(len(seen)))
        read.append((owner, (*tree.prefix, *tree.tokens[seen], token)))
    expected = [(i, context + own[: n + 1]) for i, own in enumerate(continuations) for n in range(len(own))]
    assert sorted(read) == expected
    assert len(tree) - tree.stem == len({own[:n] for own in continuations for n in range(1, len(own))})


@given(
    inputs=st.lists(st.tuples(tokens, continuations), min_size=1, max_size=4),
    size=st.integers(1, 7),
    window=st.sampled_from([None, 1, 4]),
)
def test_a_block_sees_the_prefix_and_each_nodes_ancestors(inputs, size, window):
    forest = Forest.of([Tree.build((7, 8), (7, 8, *body), endings) for body, endings in inputs])
    for start in range(0, len(forest.tokens), size):
        keys, mask = visible(forest, start, min(start + size, len(forest.tokens)), window)
        for node, row in enumerate(mask, start):
            path = [0, 1, *(2 + np.array(ancestors(forest.ends, node)))]
            assert keys[row].tolist() == path[-(window or 0) :]
