"""Joins the stages into jobs, and owns configs and the run folder."""
