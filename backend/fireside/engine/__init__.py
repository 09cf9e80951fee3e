"""One model serving many requests: the scheduler, the KV cache, sampling and the step loop."""
