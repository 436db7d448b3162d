"""The ops. Time comes first: `[T, N, C, H, W]`."""
