"""What a bidder and a mechanism are, and how their rules are compiled."""
