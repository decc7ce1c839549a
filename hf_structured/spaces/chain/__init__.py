"""One tag for each word: the linear-chain CRF."""
