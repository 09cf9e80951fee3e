"""A reader for each kind of checkpoint. All of them give the weights of `fireside.kernels.weights`."""
