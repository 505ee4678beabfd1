"""Bidders who learn how far to shade their bids in repeated first-price auctions."""
