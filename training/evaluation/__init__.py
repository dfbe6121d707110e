"""Measures enrolment over episodes."""
