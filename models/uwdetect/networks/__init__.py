"""The two networks with their options, class names and history."""
