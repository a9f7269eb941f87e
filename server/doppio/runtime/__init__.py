"""Workspaces, plans and predictors."""
