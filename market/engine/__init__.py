"""The auction loop, the state that it works on, and the owner of each part of that state."""
