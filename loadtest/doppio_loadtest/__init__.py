"""A load tester for any server of the Open Inference Protocol over gRPC. Its interface is `doppio-loadtest`."""
