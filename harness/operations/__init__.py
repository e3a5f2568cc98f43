"""What operators see of a server: its checks, metrics, traces and output."""
