"""Loading a saved estimator."""

from os import PathLike
from typing import Any

from ..io.archive import Archive, from_json
from ..losses import loss_from_json
from ..model import Model
from .bpmll import BPMLLClassifier
from .multilabel import MultiLabelClassifier
from .rbf import RBFClassifier
from .softmax import SoftmaxClassifier

ESTIMATORS = {
    cls.__name__: cls
    for cls in (BPMLLClassifier, MultiLabelClassifier, RBFClassifier, SoftmaxClassifier)
}


def load_model(path: str | PathLike[str]) -> Any:
    """Load a model that `save` wrote, with this or any earlier version of fastmll.

    Parameters
    ----------
    path : str or path
        The model's file.

    Returns
    -------
    model : estimator
        Ready to predict, or to resume training.
    """
    with Archive.open(path) as archive:
        values = {name: from_json(value) for name, value in archive.metadata["parameters"].items()}
        if isinstance(values.get("loss"), list):
            values["loss"] = loss_from_json(values["loss"])
        estimator = ESTIMATORS[archive.metadata["estimator"]](**values)
        estimator.model_ = Model.load(archive)
        return estimator
