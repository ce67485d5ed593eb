"""`model.start_from`: continuing a training from the weights in a bundle."""
