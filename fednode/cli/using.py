"""The commands that start a project, show a split, and use a trained model."""
