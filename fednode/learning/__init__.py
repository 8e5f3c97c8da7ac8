"""Training and scoring: the engines that drivers hand jobs to."""
