from hypothesis import given
from hypothesis import strategies as st

from quadcal.scoring.tree import Tree, batches

tokens = st.lists(st.integers(0, 2), min_size=1, max_size=5).map(tuple)


@given(head=tokens, context=tokens, continuations=st.lists(tokens, max_size=6))
def test_each_token_is_predicted_from_exactly_what_precedes_it(head, context, continuations):
    tree = Tree.build(head, context, continuations)
    for continuation, predictors in zip(continuations, tree.predictors):
        for length, node in enumerate(predictors):
            seen = [j for j in range(len(tree)) if j <= node < tree.ends[j]]
            assert tree.prefix + tuple(tree.tokens[j] for j in seen) == context + continuation[:length]
            assert [tree.depths[j] for j in seen] == list(range(len(seen)))
            assert node in tree.read_nodes()


@given(contexts=st.lists(tokens), budget=st.integers(1, 12))
def test_batches_hold_each_tree_once_within_the_budget(contexts, budget):
    trees = [Tree.build((0, 1), context) for context in contexts]
    packed = list(batches(trees, budget))
    assert sorted(index for batch in packed for index in batch) == list(range(len(trees)))
    for batch in packed:
        assert len({trees[index].prefix for index in batch}) == 1
        assert len(batch) == 1 or sum(len(trees[index]) for index in batch) <= budget
