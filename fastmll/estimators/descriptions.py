"""The parameters and fitted attributes of all the estimators, each described once.

Parameters
----------
hidden_layer_sizes : int, sequence of int or "auto"
    The units in each hidden layer. `()` is a linear model. Only "auto" may select column
    embeddings for a table, or the sparse linear model for sparse rows.
n_centers : int or "auto"
    The radial basis units. "auto" is an eighth of the rows, from 20 to 1,000; or, per label, 1% of
    its rows.
centers : {"unlabelled", "per_label"}
    Cluster all the rows together, or each label's rows separately as in Zhang's ML-RBF.
width : float
    σ as a multiple of the mean distance between centers.
activation : {"relu", "tanh", "logistic", "identity"}
    Of the hidden units.
loss : str or custom loss
    For labels: "cross_entropy", "zlpr", "bpmll", "bpmll_max", "bpmll_top_k" or "squared". For
    `SoftmaxClassifier`: "softmax". `RBFClassifier` also takes "least_squares", which solves for
    outputs of ±1 in closed form, with no optimizer. Or a function under `fastmll.custom_loss`.
n_sampled_labels : int, "auto" or None
    The outputs that a network's step trains: its rows' positive labels, and a sample of the others.
    None is all. "auto" samples 3,072 where there are over 8,192.
top_k : int
    K of the loss "bpmll_top_k".
target_floor : float
    With C classes, a floor α trains on α + (1 - Cα)η in place of the targets η, which keeps 0 and 1
    from saturating the outputs. `predict_proba` does not undo it.
solver : {"adam", "sgd"}
    The optimizer.
batch_size : int or "auto"
    The rows in a step.
learning_rate_init : float or "auto"
    The learning rate, which stays constant.
momentum : float
    Of SGD.
weight_decay : float or "auto"
    Each step multiplies weights and biases by 1 - rate × decay. The product may be at most 0.5.
dropout : float, pair of float or "auto"
    The fraction of hidden units that are dropped, or the fractions of inputs and of hidden units.
    In a wide layer all the rows of a batch drop the same units, whose computation is skipped.
average_weights : bool or float
    Predict with a moving average of the weights. True spans one or two epochs, and a number is the
    average's decay factor per step.
max_iter : int or "auto"
    The maximum number of epochs.
shuffle : bool
    Shuffle the rows in each epoch.
n_members : int or "auto"
    The networks whose outputs are averaged.
early_stopping : bool
    Each member holds out its own stratified fold, and stops after `n_iter_no_change` epochs without
    validation improvement. Under 10 rows, none is held out.
validation_fraction : float or "auto"
    The maximum that a member holds out: also at most 1 / `n_members`, and about 20,000 rows.
n_iter_no_change : int or "auto"
    The epochs without validation improvement after which a member stops.
restore_best_weights : bool or "auto"
    Restore the weights of a member's best epoch, or else keep its last. "auto" restores them,
    except in a calibrated multi-label ensemble on 250 rows or more whose `n_iter_no_change` and
    `stopping_metric` are "auto".
stopping_metric : str
    "loss", "blend", "average_precision", "ranking_loss", "one_error", "coverage" or "auto".
calibrate : bool
    Fit the probabilities, and the weights of a blend, to held-out scores. For networks alone, these
    need early stopping or `X_val`. A text model with a stacker rejects False.
scale : {"quantile", "range", "standard"} or None
    How continuous features are scaled. Column embeddings need "quantile".
class_weight : array, dict, "balanced" or None
    Each label's weight where it is true. A dict's keys are names or column indices.
label_descriptions : dict, path or None
    Each label's description, or a list of synonyms; or a TSV, CSV or OBO file of them. A text model
    matches them, and the labels' own names, against each text. If y has tags or classes, it also
    gains the described labels that no row has. A description of None adds a label by its name.
text_encoder : str, path or None
    The name or the directory of a Model2Vec model, such as "minishlab/potion-base-8M", whose static
    embeddings a text model then uses too. It needs the "embeddings" extra. A named model is
    downloaded once, and None never uses the network.
threshold : {"global", "per_label", "linear", "adaptive", "natural"}, float or dict
    The rule that turns scores into labels. A number applies to the probabilities, or else to the
    scores. A dict gives some labels, by name or column, such a number; the others take "global".
threshold_metric : str
    What "global" and "per_label" are tuned for: "micro_f1", "macro_f1" or "hamming_loss"; for
    "global" also "row_f1" or "subset_accuracy". "precision" predicts the most labels, and "recall"
    the fewest, that meet `threshold_target`.
threshold_target : float
    The precision or recall to reach on new rows, by a confidence bound. `threshold_report_` shows
    whether it is met.
min_labels : int
    A row with fewer predicted labels gains its next highest-scoring ones.
max_labels : int or None
    A row with more predicted labels keeps its highest-scoring ones.
hierarchy : sequence of pairs, path or None
    (parent, child) names or columns, a tree or not; or an OBO file or a table of parent and child.
    A true or predicted label implies its ancestors, and a parent scores above its descendants.
random_state : int, NumPy generator or None
    One seed gives one model.
n_jobs : int or None
    The cores to use. None is all that the process may use, or its quota inside joblib or Dask
    workers (`OMP_NUM_THREADS`). It never changes a result.
verbose : bool
    Print each epoch's loss on standard error. A long fit shows a progress bar on a terminal
    either way.

Attributes
----------
classes_ : ndarray of shape (n_labels,)
    The classes, or the labels' column indices. For a single label, one row of its two values.
label_names_ : list of str or None
    The labels' names, if the targets had any.
label_descriptions_ : dict
    The first description of each label that has one, by name.
n_features_in_ : int
    The columns of X.
feature_names_in_ : ndarray of shape (n_features_in_,)
    Their names, if X had any.
feature_importances_ : ndarray of shape (n_features_in_,)
    Each column's estimated fraction of the variance of the scores. Only for ordinary networks on
    all the columns: use `explain` for text, wide sparse rows and radial basis networks.
recipe_ : dataclass
    The networks' settings, with what each "auto" became. One that the model cannot use is None.
members_ : list
    Each member's `network`, `losses`, `validation` curve and `best_epoch`.
coefs_, intercepts_ : list of ndarray
    The first member's weights, (inputs, outputs), and biases. They apply to the scaled features.
    If `recipe_.embeds_columns`, the first are the embedding layer's weights and gates.
loss_curve_, validation_curve_ : list of float
    Its training loss and its validation `stopping_metric` after each epoch.
n_iter_ : int
    Its epochs.
"""

from ..docstrings import make_doc_decorator

documented = make_doc_decorator(__doc__)
