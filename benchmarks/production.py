"""Print the tables for multilabel tasks, and for inputs that have none of the labels."""

from benchmarks import multilabel, novelty, splits
from quadcal.backends.local import load_scorer
from quadcal.bench.cache import CachedScorer
from quadcal.bench.datasets import read_datasets
from quadcal.settings import ModelSettings


def main() -> None:
    parser = splits.parser(__doc__)
    parser.add_argument("--only", choices=["multilabel", "novelty"])
    flags = parser.parse_args()
    settings = ModelSettings(flags.model, dtype=flags.dtype, profile=flags.profile)
    # This cache passes each query on as it is, so that no label is scored unless the product asks for it.
    scorer = CachedScorer(load_scorer(settings), flags.cache, str(settings.max_context_tokens))
    if flags.only != "novelty":
        print(
            multilabel.multilabel_table(read_datasets(flags.data, multilabel.SETS, 500), scorer), flush=True
        )
    if flags.only != "multilabel":
        print(f"\n{novelty.novelty_tables(read_datasets(flags.data, novelty.SETS, 1000), scorer)}")


if __name__ == "__main__":
    main()
