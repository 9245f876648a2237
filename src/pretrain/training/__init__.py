"""The one minibatch loop and the stages built on it."""
