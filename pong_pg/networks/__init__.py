"""Plain torch networks. `policy.NETWORKS` lists those that --network offers."""
