"""Each figure, defined once for the page, the report and notebooks."""
