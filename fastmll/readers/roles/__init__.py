"""Step 2: the role of each column, by the rules in docs/files.md, and the features."""

from .assignment import Roles, assign_roles, find_id_column
from .features import build_dataset, get_groups
from .identifiers import is_row_counter
from .label_columns import CHECK_MARKS, LabelColumns
from .label_file import assign_label_file_roles, match_keys
