"""One module for each contender other than pretrain, so that none pays for another's imports."""
