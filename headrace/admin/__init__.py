"""An operator's acts, and the checks that protect a checkpoint from them."""
