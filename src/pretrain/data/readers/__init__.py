"""Reading users' files, before anything is fitted to them."""
