"""The market: its values, calendar, auction loop and metrics."""
