"""Run a Function under probes, judge it, and describe the mistake. Needs only torch."""
