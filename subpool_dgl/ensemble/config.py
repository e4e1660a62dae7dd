"""The tuned constants that weight an ensemble's members. docs/auto.md describes the method."""

# More labels add little to such small models. The second limit is on labels times classes.
MAX_TRAINING_LABELS, MAX_TRAINING_ELEMENTS = 30_000, 2**24
# Stacking subsamples to this many labels times classes, but to no fewer labels than that.
MAX_STACKING_ELEMENTS, MIN_STACKING_LABELS = 200_000, 1000

# The default precisions of the Gaussian priors on a stacking weight, and on a class's bias.
WEIGHT_PRECISION, BIAS_PRECISION = 15.0, 4.0
# The prior standard deviation of a scale factor that all weights have in common.
COMMON_SCALE_STD = 0.4
# The prior weight of the members that have held-out logits for only a part of the labels.
HOLDOUT_MEMBERS_WEIGHT = 0.25
# A member with a smaller fraction of the final weight is not worth running, and is dropped.
MIN_WEIGHT_FRACTION = 0.005

# The source's labels describe other graphs, so stacking moves the weights only this far.
SOURCE_SHRINKAGE = 0.5
# Prior weights on the source: the text model's, then the trees' fraction of the remainder.
TEXT_WEIGHT, TREES_FRACTION = 0.5, 2 / 3
# How the tree members divide their weight, in the registry's order.
TREE_VIEW_WEIGHTS = (0.5, 0.25, 0.25)
# Without features, only structural ranks transfer between graphs, so their model gets this weight.
STRUCTURE_WEIGHT = 0.8

# Fine-tuning keeps at most this many of the earlier members, by weight.
MAX_SOURCE_MEMBERS = 12
# The prior weight of a target member beside the source's, and the label count that halves it.
TARGET_MEMBER_WEIGHT, HALF_WEIGHT_LABEL_COUNT = 0.05, 50
# Few nodes have labeled neighbors, so label propagation gets a weight only above this z-score.
PROPAGATION_Z_SCORE = 1.5
# A strong and a weak prior precision, with and without the source. Their fits are averaged.
TRANSFER_PRECISIONS, TARGET_ONLY_PRECISIONS = (100.0, 10.0), (30.0, 3.0)
# The prior log-odds that the source is useful.
SOURCE_LOG_ODDS = 6.0
