"""One model serving many requests: scheduler, page pool, sampling and the step loop."""
