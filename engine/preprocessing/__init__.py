"""Feature encoding and resampling, fitted on the training rows of each fold."""
