"""The gRPC front door, metrics and model lifecycle."""
