"""Bidders who learn a bid function under a budget and a return-on-investment constraint."""
