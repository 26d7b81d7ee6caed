"""Predictive distributions beside their peers."""
