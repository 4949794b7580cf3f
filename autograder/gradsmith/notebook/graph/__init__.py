"""Pictures of autograd graphs."""
