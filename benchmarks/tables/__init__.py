"""The table estimators beside their peers."""
