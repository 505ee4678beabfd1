"""What a run is measured against."""
