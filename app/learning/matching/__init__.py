"""Answering a query from templates: adapters, prototypes, the support set and its search."""
