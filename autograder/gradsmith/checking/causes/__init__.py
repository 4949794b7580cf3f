"""From an observed mismatch to a finding. A cause is named only if an experiment confirms it."""
