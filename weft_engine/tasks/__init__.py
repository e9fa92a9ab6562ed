"""Durable tasks: records that belong to a workflow and outlive its runs."""
