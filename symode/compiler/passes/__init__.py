"""Rewrite passes: each turns a system into an equivalent one that later stages can take."""
