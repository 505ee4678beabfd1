"""One `Summary` of a result, shown as terminal text, as a page or as JSON."""
