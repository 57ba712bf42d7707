"""Step 3: decoding of every form of labels into one matrix, and its joins and hierarchies."""

from .decoding import decode_labels, sort_tags
from .hierarchy import annotate_labels, mark_no_data, split_no_data
from .joining import read_joined_dataset
from .long_format import merge_samples
from .matrix import ParsedLabels
from .values import apply_scores
