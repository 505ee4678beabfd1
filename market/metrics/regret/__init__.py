"""What a bidder could have had against the same bids. Each benchmark reads her `History`."""
