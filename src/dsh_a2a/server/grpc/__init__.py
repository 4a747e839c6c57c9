"""The gRPC binding. It needs the extra `grpc`."""
